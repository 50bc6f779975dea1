//! Shaders that are really broken, with no drill. They run on lavapipe and never on a GPU.

use std::fs;
use std::path::Path;

use lazaret_proto::{FaultKind, Standing, Verdict};
use tempfile::TempDir;

use crate::faults::fault;
use crate::health::kernels_off;
use crate::model::TinyModel;
use crate::node::Rig;

const MAIN: &str = "void main() {";

/// A node on lavapipe, with `main` in place of the opening of one shader's own.
async fn with_broken(shader: &str, main: &str, args: &[&str]) -> (Rig, TempDir) {
    let gpus = lazaret_vulkan::devices().unwrap();
    let lavapipe = gpus.iter().find(|gpu| gpu.software).expect("no lavapipe: run tests/run");
    let shaders = Path::new(env!("CARGO_MANIFEST_DIR")).join("kernels/glsl/shaders");
    let (sound, folder) =
        (fs::read_to_string(shaders.join(shader)).unwrap(), TempDir::new().unwrap());
    assert!(sound.contains(MAIN));
    fs::create_dir(folder.path().join("tuned")).unwrap();
    fs::write(folder.path().join(shader), sound.replace(MAIN, main)).unwrap();

    let own = ["--device", &lavapipe.device.id, "--probation", "0.2"];
    let env = [("LAZARET_VULKAN_SHADERS", folder.path().into())];
    (Rig::start_with(TinyModel::new(1), &[&own, args].concat(), &env).await, folder)
}

async fn assert_split_is_blamed(rig: &Rig, fault: &str) {
    let incident = rig.verdict().await;
    let found = (&incident.fault[..], incident.verdict(), &incident.kernel[..], incident.drill);
    assert_eq!(found, (fault, Verdict::Kernel, "decode_split", false), "{incident:#?}");
    let model = rig.standing(Standing::Healthy).await;
    let newly_off = |name: &&str| rig.status.kernels[*name].on;
    assert!(
        kernels_off(&model).into_iter().filter(newly_off).eq(["decode_split", "decode_split_rope"])
    );
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}

#[tokio::test]
async fn vulkan_a_wild_write_that_kills_the_engine_is_traced_to_its_kernel() {
    // A constant address would crash lavapipe's compiler, before anything was written.
    let wild = "
        #extension GL_EXT_buffer_reference_uvec2 : require
        void main() { OutFloats(uvec2(16 * p.step_rows.at[0].position, 0)).at[0] = 1.0;";
    let (rig, _shaders) = with_broken("tuned/merge.comp", wild, &["--ctx-size", "256"]).await;
    let killed = rig.answer(rig.request(5)).await;
    assert_eq!(fault(&killed).kind(), FaultKind::Crash);
    assert!(fault(&killed).detail.contains("SIGSEGV"), "{:?}", fault(&killed));
    assert_split_is_blamed(&rig, "crash").await;
    let evidence = rig.verdict().await.evidence;
    assert!(evidence["failed_dispatch"].starts_with("decode_split"), "{evidence:#?}");
    assert!(evidence["failed_dispatch"].contains("merge"), "{evidence:#?}");
    assert!(evidence["dispatch_before"].starts_with("decode_split"), "{evidence:#?}");
}

#[tokio::test]
async fn vulkan_a_merge_that_is_wrong_only_past_2048_tokens_is_caught_and_named() {
    let wrong = "
        #define IS_DEEP (p.step_rows.at[gl_WorkGroupID.y].position >= 2048)
        #define emit(row, column, value, own) emit(row, column, IS_DEEP ? -value : value, own)
        void main() {";
    let args = ["--ctx-size", "2304", "--canary-interval", "1"];
    let (rig, _shaders) = with_broken("tuned/merge.comp", wrong, &args).await;
    assert_split_is_blamed(&rig, "wrong-answer").await;
}
