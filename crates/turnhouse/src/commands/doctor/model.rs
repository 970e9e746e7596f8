//! `doctor -m`: tries a model with real turns, and says which setting mends what fails.
//!
//! What the server rejects is a problem. What it accepts and the model does badly is a warning.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use turnhouse_client::Client;
use turnhouse_home::Home;
use turnhouse_protocol::{
    Block, ErrorCode, ModelId, TurnError,
    api::{Environment, ModelList},
};

use super::{
    findings::{Findings, Level},
    trial::{Trial, TrialOutcome},
};
use crate::{commands::models, connect, failure::Failure, ui::terminal};

const GREEN_SQUARE: &[u8] = include_bytes!("green.png");
const QUOTE_CHARS: usize = 60;

/// Turns the outcome of each trial into findings.
struct Diagnosis<'a> {
    model: &'a ModelId,
    findings: Findings,
    /// The notices that have been reported. Most come with every turn.
    reported_notices: Vec<String>,
}

pub(super) async fn run(home: &Home, model: &ModelId, json: bool) -> Result<(), Failure> {
    let client = &connect::client(home).await?;
    // The advice names the model's own provider and tables.
    let mut request = ModelList::default();
    request.env = Some(Environment::current());
    request.only = model.alias().map(Into::into);
    let listed =
        if request.only.is_some() { client.call(&request).await?.models } else { Vec::new() };
    let model = &listed.first().and_then(|it| it.id.parse().ok()).unwrap_or_else(|| model.clone());
    let folder = tempfile::tempdir()?;
    let attempt = |trial: Trial| trial.run(client, model, folder.path());
    let mut diagnosis =
        Diagnosis { model, findings: Findings::default(), reported_notices: Vec::new() };

    // If this fails, so would the rest, and for the same reason.
    let text = attempt(Trial::without_tools("What is the capital of France?")).await?;
    if diagnosis.text(&text) {
        diagnosis.streaming(&text);
        let code = (1000 + uuid::Uuid::new_v4().as_u128() % 9000).to_string();
        fs::write(folder.path().join("notes.txt"), format!("The door code is {code}.\n"))?;
        let read = Trial {
            prompt: "Read the file notes.txt".into(),
            tools: Some(vec!["read".into()]),
            ..Trial::default()
        };
        let (tools, round, structured, image) = tokio::try_join!(
            attempt(Trial { prompt: "Say hello.".into(), ..Trial::default() }),
            attempt(read),
            attempt(structured_trial()),
            attempt(image_trial()),
        )?;
        diagnosis.tools(&tools);
        diagnosis.tool_round(&round, &code);
        diagnosis.structured_output(&structured);
        diagnosis.image(&image);
        diagnosis.figures(client).await?;
    }
    diagnosis.findings.report(json)
}

fn structured_trial() -> Trial {
    let schema = json!({
        "type": "object",
        "properties": {"capital": {"type": "string"}},
        "required": ["capital"],
        "additionalProperties": false,
    });
    let trial = Trial::without_tools("What is the capital of France?");
    Trial { output_schema: schema.as_object().cloned(), ..trial }
}

fn image_trial() -> Trial {
    let image = Block::image("image/png", BASE64_STANDARD.encode(GREEN_SQUARE));
    Trial::without_tools(vec![image, Block::text("What colour is this image? Answer in one word.")])
}

impl Diagnosis<'_> {
    /// Gives whether the turn worked at all, so that the other trials are worth running.
    fn text(&mut self, outcome: &TrialOutcome) -> bool {
        let advice = match outcome.error_code() {
            Some(ErrorCode::ProviderError) => format!(
                "`turnhouse models {}:{}` lists the models' names; base_url, the key, headers and \
                 options are set under {}",
                self.model.plugin(),
                self.model.provider(),
                self.provider_table()
            ),
            _ => String::new(),
        };
        if self.failed("text", outcome, &advice) {
            return false;
        }
        self.warn_of_notices("text", outcome);
        if outcome.ending.text.trim().is_empty() {
            let message = "the reply has no text; check the server's chat template";
            self.findings.add(Level::Problem, "text", message);
        } else {
            let message = format!("{} in {:.1?}", quote(outcome), outcome.time);
            self.findings.add(Level::Ok, "text", message);
        }
        true
    }

    fn streaming(&mut self, outcome: &TrialOutcome) {
        let (level, message) = match outcome.first_delta {
            Some(time) => (Level::Ok, format!("the first piece came after {time:.1?}")),
            None => {
                let table = self.provider_table();
                let advice = format!("a long one may need a higher first_token_ms under {table}");
                (Level::Warning, format!("the reply came whole; {advice}"))
            }
        };
        self.findings.add(level, "streaming", message);
    }

    fn tools(&mut self, outcome: &TrialOutcome) {
        let advice =
            format!("offer fewer with --tools, or set tools = false under {}", self.model_table());
        // If the model called a tool, the trial's limit failed the turn, but the server has shown
        // that it takes the tools.
        if outcome.tool_results == 0 && self.failed("tools", outcome, &advice) {
            return;
        }
        let has_notices = self.warn_of_notices("tools", outcome);
        if let Some(rejection) = &outcome.rejection {
            let message = format!("the server rejected them ({rejection}); mend that, or {advice}");
            self.findings.add(Level::Problem, "tools", message);
        } else if !has_notices {
            self.findings.add(Level::Ok, "tools", "the server takes all of the default tools");
        }
    }

    fn tool_round(&mut self, outcome: &TrialOutcome, code: &str) {
        let subject = "tool round";
        let advice = format!(
            "try another options.api or options.dialect under {}, or set tools = false under {}",
            self.provider_table(),
            self.model_table()
        );
        let is_stuck =
            outcome.ending.rounds >= 2 && outcome.error_code() == Some(ErrorCode::BudgetExceeded);
        if !is_stuck && self.failed(subject, outcome, &advice) {
            return;
        }
        self.warn_of_notices(subject, outcome);
        let (level, message) = if let Some(rejection) = &outcome.rejection {
            (Level::Problem, format!("the server rejected a request ({rejection}); {advice}"))
        } else if outcome.tool_results == 0 {
            let advice = "use a model that is trained for tools, and turn on the server's parser \
                          for them (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice)";
            (Level::Warning, format!("it called no tool, and said {}; {advice}", quote(outcome)))
        } else if outcome.ending.text.contains(code) {
            (Level::Ok, "it read a file, and repeated what was in it".to_owned())
        } else {
            let said = quote(outcome);
            (
                Level::Warning,
                format!("it called a tool, but then said {said}; use a stronger model"),
            )
        };
        self.findings.add(level, subject, message);
    }

    fn structured_output(&mut self, outcome: &TrialOutcome) {
        let subject = "structured output";
        if outcome.error_code() == Some(ErrorCode::OutputInvalid) {
            let said = quote(outcome);
            let message = format!("it said {said}, which misses the schema; use a stronger model");
            return self.findings.add(Level::Warning, subject, message);
        }
        let advice = format!(
            "name the field that the server refuses, such as response_format, in options.omit under {}",
            self.provider_table()
        );
        if !self.failed(subject, outcome, &advice) {
            self.warn_of_notices(subject, outcome);
            self.findings.add(Level::Ok, subject, "the reply matches the schema");
        }
    }

    fn image(&mut self, outcome: &TrialOutcome) {
        let advice = format!("set images = false under {}", self.model_table());
        if self.failed("image", outcome, &advice) || self.warn_of_notices("image", outcome) {
            return;
        }
        if outcome.ending.text.to_lowercase().contains("green") {
            self.findings.add(Level::Ok, "image", "it saw the colour");
        } else {
            let message =
                format!("of a green square it said {}; if it cannot see, {advice}", quote(outcome));
            self.findings.add(Level::Warning, "image", message);
        }
    }

    /// Reports the model's context window and price.
    async fn figures(&mut self, client: &Client) -> Result<(), Failure> {
        let mut request = ModelList::default();
        request.env = Some(Environment::current());
        request.only = Some(self.model.to_string());
        let info = client.call(&request).await?.models.pop().unwrap_or_default();
        match models::window(&info) {
            Some(window) => self.findings.add(Level::Ok, "window", window),
            None => {
                let table = self.model_table();
                let message = format!(
                    "is not known until a request overflows it; set context_window under {table}"
                );
                self.findings.add(Level::Warning, "window", message);
            }
        }
        let unknown = || format!("is not known; to count costs, add [prices.\"{}\"]", self.model);
        self.findings.add(Level::Ok, "price", models::price(&info).unwrap_or_else(unknown));
        Ok(())
    }

    /// Reports the turn's error as a problem, and gives whether it had one.
    fn failed(&mut self, subject: &str, outcome: &TrialOutcome, advice: &str) -> bool {
        let Some(TurnError { message, detail, .. }) = &outcome.ending.error else { return false };
        let cause =
            detail.as_ref().map_or(message.clone(), |detail| format!("{message} ({detail})"));
        let message = if advice.is_empty() { cause } else { format!("{cause}; {advice}") };
        self.findings.add(Level::Problem, subject, message);
        true
    }

    /// Warns of each of the turn's notices that has not been reported yet, and gives whether there
    /// were any such.
    fn warn_of_notices(&mut self, subject: &str, outcome: &TrialOutcome) -> bool {
        let before = self.reported_notices.len();
        for notice in &outcome.notices {
            if !self.reported_notices.contains(notice) {
                self.findings.add(Level::Warning, subject, notice);
                self.reported_notices.push(notice.clone());
            }
        }
        self.reported_notices.len() > before
    }

    fn provider_table(&self) -> String {
        format!("[providers.{}]", self.model.provider())
    }

    fn model_table(&self) -> String {
        format!("[models.\"{}\"]", self.model)
    }
}

fn quote(outcome: &TrialOutcome) -> String {
    format!("\"{}\"", terminal::one_line(&outcome.ending.text, QUOTE_CHARS))
}
