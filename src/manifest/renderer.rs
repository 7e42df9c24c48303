//! Runs templates and expressions in a process of their own.
//!
//! Counting steps is not enough: a few of them build a value so deep that it overflows the stack, or so wide that
//! printing it never ends. Either would take the daemon along, at the word of whoever can open a pull request.

use super::context::{Context, Groups};
use minijinja::value::{Serde, ValueKind};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

/// The argument that makes this program a renderer.
pub const RENDERER_FLAG: &str = "--render-templates";
pub const MAX_STEPS: u64 = 1_000_000;
const MAX_RENDERED_BYTES: usize = 16 << 20;
/// Of the value of an expression.
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 1_000_000;
const MAX_MEMORY: u64 = 1 << 30;
const SECONDS_EACH: u64 = 5;
const SECONDS_IN_ALL: u64 = 120;
/// The limits count processor time, so that a busy machine refuses nothing. This is for a renderer that gets none.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Deserialize, Serialize)]
enum Request {
    /// Keeps a cluster's `groups`, so that they need not be sent again for each of its nodes.
    Keep(Value),
    TemplateVariables(String),
    ExpressionVariables(String),
    Render(Job),
    Evaluate(Job),
}

#[derive(Deserialize, Serialize)]
struct Job {
    source: String,
    context: Context,
    /// Whether it also sees the `groups` that are kept.
    has_groups: bool,
}

#[derive(Deserialize, Serialize)]
pub struct Rendered {
    pub text: String,
    pub steps: u64,
}

#[derive(Deserialize, Serialize)]
pub enum Failure {
    /// `detail` may quote the context.
    Mistake {
        line: Option<usize>,
        kind: String,
        detail: Option<String>,
        is_undefined: bool,
    },
    /// Continues the template's path.
    Limit(String),
    Broken(String),
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Self {
        if error.kind() == ErrorKind::OutOfFuel {
            return Self::Limit(format!("is past its limit of {MAX_STEPS} template steps"));
        }
        Self::Mistake {
            line: error.line(),
            kind: error.kind().to_string(),
            detail: error.detail().map(String::from),
            is_undefined: error.kind() == ErrorKind::UndefinedError,
        }
    }
}

/// Starts its process when it is first needed, and only once.
#[derive(Default)]
pub struct Renderer {
    process: Option<(Child, BufReader<UnixStream>)>,
    kept: Option<Groups>,
    has_ended: bool,
}

impl Renderer {
    /// As paths, such as `vars.port`.
    pub fn variables(&mut self, source: &str) -> Result<HashSet<String>, Failure> {
        self.ask(&Request::TemplateVariables(source.to_owned()))
    }

    pub fn variables_of_expression(&mut self, source: &str) -> Result<HashSet<String>, Failure> {
        self.ask(&Request::ExpressionVariables(source.to_owned()))
    }

    pub fn render(&mut self, source: &str, context: Context, groups: Option<&Groups>) -> Result<Rendered, Failure> {
        let job = self.job(source, context, groups)?;
        self.ask(&Request::Render(job))
    }

    pub fn evaluate(&mut self, source: &str, context: Context, groups: Option<&Groups>) -> Result<Value, Failure> {
        let job = self.job(source, context, groups)?;
        self.ask(&Request::Evaluate(job))
    }

    fn job(&mut self, source: &str, context: Context, groups: Option<&Groups>) -> Result<Job, Failure> {
        if let Some(groups) = groups
            && !self.kept.as_ref().is_some_and(|kept| Groups::ptr_eq(kept, groups))
        {
            self.ask::<()>(&Request::Keep(Value::clone(groups)))?;
            self.kept = Some(groups.clone());
        }
        Ok(Job { source: source.to_owned(), context, has_groups: groups.is_some() })
    }

    /// After a failure that says so.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Failure> {
        self.exchange(request).unwrap_or_else(|error| {
            Err(match self.end().and_then(Signal::from_named_raw) {
                Some(Signal::XCPU) => Failure::Limit(format!(
                    "is past its limit of {SECONDS_EACH} seconds, or that of {SECONDS_IN_ALL} for all templates"
                )),
                Some(Signal::ABORT | Signal::SEGV) => Failure::Limit("builds a value too large or too deep".into()),
                _ => Failure::Broken(error.to_string()),
            })
        })
    }

    fn exchange<T: DeserializeOwned>(&mut self, request: &Request) -> io::Result<T> {
        let (_, line) = match &mut self.process {
            Some(process) => process,
            none => none.insert(start()?),
        };
        send(line.get_mut(), request)?;
        receive(line)
    }

    /// Gives the signal that ended it.
    fn end(&mut self) -> Option<i32> {
        self.has_ended = true;
        self.kept = None;
        let (mut child, _line) = self.process.take()?;
        drop(child.kill());
        child.wait().ok()?.signal()
    }
}

impl Drop for Renderer {
    fn drop(&mut self) {
        self.end();
    }
}

fn start() -> io::Result<(Child, BufReader<UnixStream>)> {
    // The link still leads to this very program after an upgrade has replaced its file.
    let link = PathBuf::from("/proc/self/exe");
    let program = if link.exists() { link } else { std::env::current_exe()? };
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    let mut command = Command::new(program);
    command.arg0("trueup").arg(RENDERER_FLAG).process_group(0).stderr(Stdio::null());
    // The allocator's usual reserve would use up the limit on memory before the first template.
    command.env("MIMALLOC_ARENA_RESERVE", "64MiB");
    let child = command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?;
    Ok((child, BufReader::new(ours)))
}

fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    to.flush()
}

fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.read_until(b'\n', &mut line)?;
    // The parser's own error could quote a secret.
    serde_json::from_slice(&line).map_err(|_| io::Error::other("the process that renders it has ended"))
}

/// The renderer's side. It answers until its input ends.
pub fn serve_templates() -> ExitCode {
    // A core dump would hold secrets.
    limit(Resource::Core, 0);
    limit(Resource::Data, MAX_MEMORY.min(getrlimit(Resource::Data).current.unwrap_or(u64::MAX)));
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(MAX_STEPS));
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    let mut groups = minijinja::Value::UNDEFINED;
    while let Ok(request) = receive(&mut input) {
        limit(Resource::Cpu, (seconds_spent() + 1 + SECONDS_EACH).min(SECONDS_IN_ALL));
        let sent = match request {
            Request::Keep(value) => {
                groups = Serde(value).into();
                send(&mut output, &Ok::<(), Failure>(()))
            }
            Request::TemplateVariables(source) => {
                let template = environment.template_from_str(&source).map_err(Failure::from);
                send(&mut output, &template.map(|template| template.undeclared_variables(true)))
            }
            Request::ExpressionVariables(source) => {
                let expression = environment.compile_expression(&source).map_err(Failure::from);
                send(&mut output, &expression.map(|expression| expression.undeclared_variables(true)))
            }
            Request::Render(job) => send(&mut output, &render(&environment, &job, &groups)),
            Request::Evaluate(job) => send(&mut output, &evaluate(&environment, &job, &groups)),
        };
        if sent.is_err() {
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

/// Sets a soft limit, as far as the hard one allows. The system refuses nothing else.
fn limit(resource: Resource, most: u64) {
    let maximum = getrlimit(resource).maximum;
    let current = Some(most.min(maximum.unwrap_or(u64::MAX)));
    let _ = setrlimit(resource, Rlimit { current, maximum });
}

/// Rounded down.
fn seconds_spent() -> u64 {
    clock_gettime(ClockId::ProcessCPUTime).tv_sec.try_into().unwrap_or_default()
}

impl Job {
    fn context(&self, groups: &minijinja::Value) -> minijinja::Value {
        let own = self.context.iter().map(|(name, value)| (name.as_str(), Serde(value).into()));
        let names: BTreeMap<&str, minijinja::Value> =
            own.chain(self.has_groups.then(|| ("groups", groups.clone()))).collect();
        names.into()
    }
}

fn evaluate(environment: &Environment, job: &Job, groups: &minijinja::Value) -> Result<Value, Failure> {
    let value = environment.compile_expression(&job.source)?.eval(job.context(groups))?;
    let data = as_data(&value, 0, &mut 0)?;
    let mut output = Output::default();
    if serde_json::to_writer(&mut output, &data).is_err() {
        return Err(Failure::Limit(format!("yields more than {} MiB", MAX_RENDERED_BYTES >> 20)));
    }
    Ok(data)
}

/// Serialising would turn what is undefined into null, and so unset a key without a word.
fn as_data(value: &minijinja::Value, depth: usize, count: &mut usize) -> Result<Value, Failure> {
    *count += 1;
    if depth > MAX_DEPTH || *count > MAX_VALUES {
        return Err(Failure::Limit("builds a value too large or too deep".into()));
    }
    let no_data = || {
        Failure::from(minijinja::Error::new(
            ErrorKind::InvalidOperation,
            format!("`{value}` is not a value that a manifest can hold"),
        ))
    };
    match value.kind() {
        ValueKind::Undefined => Err(minijinja::Error::from(ErrorKind::UndefinedError).into()),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool | ValueKind::Number | ValueKind::String => {
            serde_json::to_value(value).ok().filter(|data| !data.is_null()).ok_or_else(no_data)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.map(|item| as_data(&item, depth + 1, count)).collect()
        }
        ValueKind::Map => {
            let entry =
                |key: minijinja::Value| Ok((key.to_string(), as_data(&value.get_item(&key)?, depth + 1, count)?));
            value.try_iter()?.map(entry).collect()
        }
        _ => Err(no_data()),
    }
}

fn render(environment: &Environment, job: &Job, groups: &minijinja::Value) -> Result<Rendered, Failure> {
    let mut output = Output::default();
    let template = environment.template_from_str(&job.source)?;
    let result = template.render_captured_to(job.context(groups), &mut output);
    let steps = result.map(|done| done.state().fuel_levels().map_or(MAX_STEPS, |(spent, _)| spent));
    if output.is_cut {
        return Err(Failure::Limit(format!("renders to more than {} MiB", MAX_RENDERED_BYTES >> 20)));
    }
    Ok(Rendered { steps: steps?, text: String::from_utf8_lossy(&output.bytes).into_owned() })
}

/// Stops a template at the limit, before its output fills the memory.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Write for Output {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.is_cut |= self.bytes.len() + more.len() > MAX_RENDERED_BYTES;
        if self.is_cut { Err(io::ErrorKind::FileTooLarge.into()) } else { self.bytes.write(more) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
