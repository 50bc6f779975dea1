//! Generates the gRPC types with protox, so that building needs no protoc.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=lazaret");
    let services = ["admission", "care", "coordinator", "depot", "node", "references"];
    let services = services.map(|name| format!("lazaret/v1/{name}.proto"));
    let files = protox::compile(services, ["."])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        // Token ids are users' text, so they must not reach a log by way of `{:?}`.
        .skip_debug([".lazaret.v1.GenerateRequest", ".lazaret.v1.GenerateReply"])
        .compile_fds(files)?;
    Ok(())
}
