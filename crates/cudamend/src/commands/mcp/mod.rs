//! `cudamend mcp`: serves the commands' JSON to a coding agent, over the Model Context Protocol on stdio.

mod tools;
mod transport;

use std::io::Write;
use std::process::{Command, Stdio};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult, ErrorCode,
    Implementation, ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use self::tools::Call;
use crate::Exit;

const INSTRUCTIONS: &str = "Finds out why CUDA does not work in a Python environment or project. No tool changes \
    anything: `fix` and `install` only show their plan. To carry one out, ask the user, and then run the command with \
    --yes in a terminal. Deal with the first error first. Never change the driver unasked.";

struct Server {
    commands: clap::Command,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("cudamend", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::all(&self.commands)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(command) = tools::named(&self.commands, &request.name) else {
            return Err(ErrorData::invalid_params(format!("there is no tool named `{}`", request.name), None));
        };
        let call = Call::new(command, request.arguments.unwrap_or_default());
        let answer = tokio::task::spawn_blocking(move || answer(&call?)).await;
        let result = answer.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        Ok(result.unwrap_or_else(|error| CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))])).into())
    }

    /// rmcp also passes a known method here when it cannot read the parameters.
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        Err(match request.method.as_str() {
            "tools/call" => {
                ErrorData::invalid_params("`params` needs a string `name`, and `arguments` as an object", None)
            }
            "tools/list" | "initialize" => ErrorData::invalid_params("`params` is not what this method takes", None),
            method => ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("there is no method `{method}`"), None),
        })
    }
}

/// Each call is a process of its own, so nothing is remembered, and nothing else writes to the protocol's stream.
fn answer(call: &Call) -> anyhow::Result<CallToolResult> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child =
        command.args(&call.words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let input = child.stdin.take();
    let output = std::thread::scope(|scope| {
        // A command that refuses its flags does not read, and says why by itself.
        scope.spawn(|| input.map(|mut input| input.write_all(call.input.as_bytes())));
        child.wait_with_output()
    })?;
    // Status 1 is a diagnosis that found errors, which is an answer like any other.
    anyhow::ensure!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(CallToolResult::structured(serde_json::from_slice(&output.stdout)?))
}

pub fn run(commands: clap::Command) -> anyhow::Result<Exit> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        Server { commands }.serve(transport::Stdio::start()).await?.waiting().await?;
        Ok(Exit::NoError)
    })
}
