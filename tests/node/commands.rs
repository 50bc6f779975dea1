//! `plan` and `bench`.

use serde_json::{Value, json};

use crate::model::TinyModel;
use crate::node::{Rig, failure, lazaret};

async fn report(command: &str, model: &TinyModel, args: &str) -> Value {
    let mut lazaret = lazaret(command, &[&model.arg(), "--json"]);
    let output = lazaret.args(args.split_whitespace()).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test]
async fn plan_gives_the_hash_that_a_node_serves_under_and_only_what_alters_bits_changes_it() {
    let rig = Rig::start(&[]).await;
    let plan = report("plan", &rig.model, "--ctx-size 64 --kv-tokens 4096").await;
    assert_eq!((&plan["hash"], &plan["splits"]), (&json!(rig.status.plan_hash), &json!(1)));
    for (model, args) in [
        (&rig.model, "--kernel decode_split=off"),
        (&rig.model, "--rope-scaling yarn:4"),
        (&TinyModel::new(2), ""),
    ] {
        assert_ne!(report("plan", model, args).await["hash"], plan["hash"], "{args}");
    }
}

#[tokio::test]
async fn plan_names_a_device_and_a_kernel_for_each_operation_and_follows_the_flags() {
    let model = TinyModel::new(1);
    for (args, splits_attention) in [("", true), ("--kernel decode_split=off", false)] {
        let plan = report("plan", &model, args).await;
        let operations = plan["operations"].as_array().unwrap();
        assert!(operations.iter().all(|operation| operation["device"] == "cpu"));
        let is_wanted = |op: &&Value| op["name"] == "attention" && op["stage"] == "generated";
        let kernel = operations.iter().find(is_wanted).unwrap()["kernel"].as_str().unwrap();
        assert_eq!(kernel.starts_with("decode_split"), splits_attention);
    }
}

#[tokio::test]
async fn bench_has_a_row_for_each_test_depth_and_number_of_streams() {
    let rows = report("bench", &TinyModel::sound(), "-p 8 -n 4 -d 0,70 --streams 1,3 -r 2").await;
    let rows = rows.as_array().unwrap();
    let cases: Vec<_> =
        rows.iter().map(|r| format!("{} {} {}", r["test"], r["depth"], r["streams"])).collect();
    let expected = "pp 0 1,tg 0 1,pp 70 1,tg 70 1,pp 0 3,tg 0 3,pp 70 3,tg 70 3";
    assert_eq!(cases.join(",").replace('"', ""), expected);
    assert!(
        rows.iter().all(|r| r["tokens_per_second"].as_f64() > Some(0.0) && r["stddev"].is_f64())
    );
}

#[tokio::test]
async fn bench_says_what_is_wrong_with_a_run_that_it_cannot_make() {
    let model = TinyModel::new(1);
    for (args, cause) in [
        ("-p 0 -n 0", "nothing to measure"),
        ("-r 0", "--repetitions"),
        ("-p 1 -n 0 --streams 2000", "--streams 2000 is more than"),
        ("--ctx-size 100", "needs --ctx-size 513"),
        ("-d 18446744073709551615", "does not fit"),
        ("--temperature 1 --top-p 2", "top_p is 2"),
        ("-p 512", "NaN"),
    ] {
        let path = model.arg();
        let args: Vec<_> = args.split(' ').chain([&path[..]]).collect();
        let said = failure("bench", &args).await;
        assert!(said.contains(cause), "{said}");
    }
}
