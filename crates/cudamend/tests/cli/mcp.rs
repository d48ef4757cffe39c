//! `cudamend mcp`, with the protocol's own Python client.

use serde_json::{Value, json};

use crate::support::{CUDAMEND, Run, Sandbox, tree};

const CLIENT: &str = r#"
import asyncio, json, os, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        answers = [await session.list_tools()]
        answers += [await session.call_tool(name, arguments) for name, arguments in json.loads(sys.argv[2])]
        print(json.dumps([answer.model_dump(mode="json", by_alias=True) for answer in answers]))

asyncio.run(main())
"#;

#[test]
fn an_agent_gets_the_commands_answers_and_can_change_nothing() {
    let sandbox = Sandbox::new();
    let client = sandbox.venv("client", &["mcp"]);
    let environment = sandbox.venv("environment", &["numba==0.68.1"]);
    let before = tree(&environment);
    let calls = json!([
        ["check", { "python": environment, "gpu": ["A100", "T4"], "driver": "550.54.15" }],
        ["explain", { "log": "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).", "no-probe": true }],
        ["plan", { "packages": ["torch==2.5"], "gpu": ["A100"], "python_version": "3.10" }],
        ["fix", { "python": environment, "gpu": ["A100"], "driver": "550.54.15", "offline": true }],
        ["fix", { "python": environment, "yes": true }],
        ["why", { "library": "--help" }],
    ]);
    let mut command = sandbox.command(client.join("bin/python"));
    let answers = command.args(["-c", CLIENT, CUDAMEND, &calls.to_string()]).ends_with(0).json();

    let tools = answers[0]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool["name"]).collect();
    assert_eq!(names, ["check", "explain", "plan", "why", "fix", "install"]);
    assert_eq!(tools[0]["inputSchema"]["properties"]["gpu"]["type"], "array");
    let document = |index: usize| &answers[index]["structuredContent"];
    let refusal =
        |index: usize| answers[index]["content"][0]["text"].as_str().filter(|_| answers[index]["isError"] == true);
    assert_eq!(document(1)["findings"][0]["code"], "nvvm-missing");
    assert_eq!(document(2)["findings"][0]["code"], "driver-too-old");
    assert!(document(3)["lines"].to_string().contains("torch==2.5.1"));
    assert_ne!(document(4)["findings"], Value::Null);
    assert_eq!(refusal(5), Some("`fix` has no argument `yes`"));
    assert!(refusal(6).unwrap().contains("`--help` is not"), "{:?}", answers[6]);
    assert_eq!(tree(&environment), before);
}

#[test]
fn every_request_is_answered_and_a_bad_one_with_its_cause() {
    let sandbox = Sandbox::new();
    let start =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    let call = |id: u32, log: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","method":"tools/call","params":{{"name":"explain","arguments":{{"no-probe":true,"log":"{log}"}}}},"id":{id}}}"#
        )
    };
    let cases = [
        (r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.to_owned(), None),
        (
            json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": start }).to_string(),
            Some((json!(1), "cudamend")),
        ),
        ("{not json".to_owned(), Some((Value::Null, "not valid JSON"))),
        ("[]".to_owned(), Some((Value::Null, "batches"))),
        (r#"{"id":2,"method":"ping"}"#.to_owned(), Some((json!(2), "`jsonrpc` must be"))),
        (r#"{"jsonrpc":"2.0","id":3}"#.to_owned(), Some((json!(3), "`method` must be"))),
        (r#"{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{}}"#.to_owned(), Some((json!(4), "`name`"))),
        (r#"{"jsonrpc":"2.0","id":5,"method":"tools/call","params":7}"#.to_owned(), Some((json!(5), "`params`"))),
        (r#"{"jsonrpc":"2.0","id":6.5,"method":"ping"}"#.to_owned(), Some((json!(6.5), "`id` must be"))),
        (r#"{"jsonrpc":"2.0","id":"a","method":"sing"}"#.to_owned(), Some((json!("a"), "no method `sing`"))),
        (call(7, r"\ud800"), Some((json!(7), "not valid JSON"))),
        (call(8, &"x".repeat(16 << 20)), Some((json!(8), "over 16 MiB"))),
        (call(9, "CUDA driver version is insufficient for CUDA runtime version"), Some((json!(9), "driver-too-old"))),
    ];
    let input = sandbox.write("input", cases.iter().map(|(line, _)| line.as_str()).collect::<Vec<_>>().join("\r\n"));
    let output = sandbox.cudamend(&["mcp"]).stdin(std::fs::File::open(input).unwrap()).ends_with(0).stdout;
    let answers: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(answers.len(), cases.len() - 1, "{output}");
    for (id, cause) in cases.into_iter().filter_map(|(_, expected)| expected) {
        assert!(answers.iter().any(|it| it["id"] == id && it.to_string().contains(cause)), "{id} {cause}\n{output}");
    }
}
