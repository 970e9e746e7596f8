//! The process that runs one script in QuickJS.

use std::{
    cell::{Cell, RefCell},
    io::{self, Write},
    mem::ManuallyDrop,
    rc::Rc,
    time::{Duration, Instant},
};

use rquickjs::{Context, Ctx, Exception, Function, Object, Runtime, Value, context::EvalOptions};
use serde::de::DeserializeOwned;
use turnhouse_home::text::{self, push_note};
use turnhouse_rpc::nests_deeper_than;

use super::wire::{FromScript, MAX_CALLS_IN_FLIGHT, MAX_LOG_BYTES, Script, Settled, line};

const PRELUDE: &str = include_str!("prelude.js");
const STACK_BYTES: usize = 4 << 20;
const MAX_INPUT_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("The script failed: {0}")]
    Threw(String),
    #[error(
        "The script computed for more than {0} ms, and was stopped. The user can raise busy_ms under [code] in config.toml."
    )]
    Busy(u32),
    #[error("The script awaits a promise that can never settle.")]
    Stuck,
    #[error("The script's result is larger than the limit of {0} bytes.")]
    TooLarge(usize),
    /// Our own calls into the engine fail only for want of memory.
    #[error("The script failed: out of memory")]
    Engine(#[from] rquickjs::Error),
    #[error("The script lost its link to the daemon: {0}")]
    Link(#[from] io::Error),
}

struct State {
    max_text_bytes: usize,
    /// Moved on by each wait for a tool.
    deadline: Cell<Instant>,
    in_flight: Cell<usize>,
    logged_bytes: Cell<usize>,
    outcome: RefCell<Option<Result<String, Failure>>>,
}

/// Reads a script from stdin, and runs it to its end.
pub fn serve() -> io::Result<()> {
    // QuickJS checks its depth against a size, so the stack must be of a known one.
    let thread = std::thread::Builder::new().stack_size(4 * STACK_BYTES).spawn(|| {
        let script: Script = receive()?;
        let busy = Duration::from_millis(script.limits.busy_ms.into());
        let state = Rc::new(State {
            max_text_bytes: script.limits.max_text_bytes(),
            deadline: Cell::new(Instant::now() + busy),
            in_flight: Cell::new(0),
            logged_bytes: Cell::new(0),
            outcome: RefCell::default(),
        });
        let outcome = run(&script, &state);
        let is_error = outcome.is_err();
        let text = match outcome {
            Err(_) if state.is_late() => Failure::Busy(script.limits.busy_ms).to_string(),
            outcome => outcome.unwrap_or_else(|failure| failure.to_string()),
        };
        send(&FromScript::End { text, is_error })
    });
    thread?.join().unwrap_or_else(|_| Err(io::Error::other("the script's thread panicked")))
}

fn run(script: &Script, state: &Rc<State>) -> Result<String, Failure> {
    let runtime = Runtime::new()?;
    runtime.set_memory_limit(script.limits.memory_bytes.get());
    runtime.set_max_stack_size(STACK_BYTES);
    let clock = state.clone();
    runtime.set_interrupt_handler(Some(Box::new(move || clock.is_late())));
    // The process is about to end, and a heap that ran out may not bear being freed.
    let context = ManuallyDrop::new(Context::full(&runtime)?);
    context.with(|ctx| drive(&ctx, &begin(&ctx, script, state)?, state))
}

fn drive(ctx: &Ctx<'_>, settle: &Function<'_>, state: &State) -> Result<String, Failure> {
    loop {
        // A job that throws was interrupted, or has left the others to run.
        while ctx.drain_jobs().is_err() && !state.is_late() {}
        if let Some(outcome) = state.outcome.take() {
            return outcome;
        }
        if state.in_flight.get() == 0 || state.is_late() {
            return Err(Failure::Stuck);
        }
        let began = Instant::now();
        let Settled { id, text, is_error } = receive()?;
        state.deadline.update(|deadline| deadline + began.elapsed());
        state.in_flight.update(|count| count - 1);
        settle.call::<_, ()>((id, text, is_error))?;
    }
}

/// Runs the script up to its first wait, and gives the function that takes its calls' results.
fn begin<'js>(
    ctx: &Ctx<'js>,
    script: &Script,
    state: &Rc<State>,
) -> rquickjs::Result<Function<'js>> {
    let (sender, logger, ender) = (state.clone(), state.clone(), state.clone());
    let entries: Object = ctx.eval::<Function, _>(PRELUDE)?.call((
        script.tools.clone(),
        MAX_CALLS_IN_FLIGHT,
        Function::new(ctx.clone(), move |ctx: Ctx<'js>, json: String| sender.call(&ctx, &json)),
        Function::new(ctx.clone(), move |line: String| logger.log(&line)),
        Function::new(ctx.clone(), move |text, is_error, left| ender.end(text, is_error, left)),
    ))?;
    // On the first line, so that an error's line number is the script's own.
    let source = format!("(async () => {{{}\n}})", script.source);
    let compile = Function::new(ctx.clone(), move |ctx: Ctx<'js>| {
        let mut options = EvalOptions::default();
        options.filename = Some("source".into());
        options.strict = false;
        ctx.eval_with_options::<Value<'js>, _>(source.as_str(), options)
    });
    entries.get::<_, Function>("run")?.call::<_, Value>((compile,))?;
    entries.get("settle")
}

impl State {
    fn is_late(&self) -> bool {
        Instant::now() > self.deadline.get()
    }

    fn call(&self, ctx: &Ctx<'_>, json: &str) -> rquickjs::Result<()> {
        let refuse = |why: &str| Exception::throw_type(ctx, why);
        if json.len() > self.max_text_bytes || nests_deeper_than(json.as_bytes(), MAX_INPUT_DEPTH) {
            return Err(refuse("a tool's input is too large, or nested too deeply"));
        }
        // The prelude queues calls, but a script can tamper with what it is built on.
        if self.in_flight.get() >= MAX_CALLS_IN_FLIGHT {
            return Err(refuse("too many calls are in flight"));
        }
        let call = serde_json::from_str(json)
            .map_err(|_| refuse("a tool takes an object, and timeout_ms is a whole number"))?;
        self.in_flight.update(|count| count + 1);
        Ok(send(&FromScript::Call(call))?)
    }

    fn log(&self, line: &str) -> rquickjs::Result<()> {
        let Some(room) = MAX_LOG_BYTES.checked_sub(self.logged_bytes.get()) else { return Ok(()) };
        let end = if line.len() < room { "\n" } else { "\n[The rest of the log is left out.]\n" };
        let line = format!("{}{end}", text::cut(line, room));
        self.logged_bytes.update(|bytes| bytes + line.len());
        Ok(send(&FromScript::Log(line))?)
    }

    fn end(&self, mut text: String, is_error: bool, unfinished: usize) {
        if unfinished > 0 {
            let note = format!(
                "Calls that were not awaited are canceled, and may have had effects: {unfinished}."
            );
            push_note(&mut text, &note);
        }
        self.outcome.replace(Some(match text {
            _ if text.len() > self.max_text_bytes => Err(Failure::TooLarge(self.max_text_bytes)),
            text if is_error => Err(Failure::Threw(text)),
            text => Ok(text),
        }));
    }
}

fn receive<T: DeserializeOwned>() -> io::Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn send(message: &FromScript) -> io::Result<()> {
    io::stdout().write_all(&line(message)?)
}
