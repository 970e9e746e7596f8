//! Checks on what every extension must do, from its handshake to its exit.

use serde_json::{Value, json};
use turnhouse_host::{
    Fault,
    manifest::Protocol,
    parts::{INITIALIZE_KEYS, adapt, check_handshake},
};
use turnhouse_protocol::{
    Method,
    extension::{CANCEL_REQUEST, CancelRequest, Capabilities, Initialize, SHUTDOWN},
};
use turnhouse_rpc::RemoteError;

use super::{
    link::{Conduct, GRACE, Link, Lost},
    report::{Check, Report},
    test_home::TestHome,
};

const UNKNOWN: &str = "turnhouse.from_a_later_release";
const FRAME: &str = r"`Content-Length: N\r\n\r\n` and then N bytes of JSON";

/// Reports a loss under the check that it is about, which may not be the one that was running.
pub(super) fn report_loss(lost: &Lost, check: Check, during: &str, report: &mut Report) {
    let (check, fix) = match lost {
        Lost::Silent(_) => (
            check,
            format!(
                "keep reading stdin, and answer every request under its id, as {FRAME}, flushed"
            ),
        ),
        Lost::Exited(_) | Lost::Mute => {
            (check, "see its log; answer with an error, and run until stdin closes".into())
        }
        Lost::NotJson => {
            (Check::Framing, format!("send {FRAME}, counting bytes and not characters"))
        }
        Lost::Oversized => (Check::Framing, "send less in one message".into()),
        Lost::Flood(_) => (Check::Framing, "find the loop that writes without end".into()),
    };
    report.fail(check, format!("during {during}, it {lost}"), fix);
}

/// Sends `initialize`, and gives what the extension registers. `None` if that fails, which is
/// reported.
pub(super) async fn handshake(
    link: &mut Link,
    test_home: &TestHome,
    report: &mut Report,
) -> Option<Capabilities> {
    let params = adapt(link.protocol, &link.greeting, &INITIALIZE_KEYS);
    let answer = match link.ask(Initialize::NAME, &params).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => {
            let problem = format!("it answered `initialize` with an error: {error}");
            report.fail(Check::Handshake, problem, "if it lacks config, give that with --config");
            return None;
        }
        Err(lost) => {
            let check =
                if matches!(lost, Lost::Exited(_)) { Check::Start } else { Check::Handshake };
            report_loss(&lost, check, "`initialize`", report);
            return None;
        }
    };
    match check_handshake(&answer, &link.greeting, Some(&test_home.grant)) {
        Ok(initialized) => {
            report.ran(Check::Handshake);
            return Some(initialized.capabilities);
        }
        Err((Fault::Unpermitted(name), _)) => report.fail(
            Check::Permissions,
            format!("it registers something that needs the permission {name}"),
            format!("add \"{name}\" to `permissions` in the manifest"),
        ),
        Err((fault @ Fault::Version { .. }, _)) => {
            report.fail(Check::Handshake, format!("it {fault}"), "use one protocol_version in both")
        }
        Err((fault, detail)) => report.fail(
            Check::Handshake,
            format!("it {fault}{}", detail.map(|detail| format!(": {detail}")).unwrap_or_default()),
            "mend its answer, which is {protocol_version, capabilities: {providers?, tools?}}",
        ),
    }
    None
}

/// Checks that an unknown method gets an error. Later releases add methods and notifications, and
/// count on that.
pub(super) async fn unknown_method(link: &mut Link, report: &mut Report) {
    const FIX: &str = "answer a method that you do not know with the error -32601";
    let is_v2 = link.protocol == Protocol::V2;
    let mut during = "a request of an unknown method";
    if is_v2 {
        link.notify(UNKNOWN, &json!({})).await;
        link.notify(CANCEL_REQUEST, &CancelRequest::new(u32::MAX.into())).await;
        during = "a notification and a request of an unknown method";
    }
    let answer = match link.send(UNKNOWN, &json!({})).await {
        Ok(mut pending) => link.wait(&mut pending, link.patience).await,
        Err(lost) => Err(lost),
    };
    let problem = match answer {
        Ok(Some(Err(error))) if error.code == RemoteError::METHOD_NOT_FOUND || !is_v2 => {
            return report.ran(Check::UnknownMethod);
        }
        Ok(Some(Err(error))) => {
            format!("it answered an unknown method with the error {}", error.code)
        }
        Ok(Some(Ok(_))) => "it answered an unknown method with a result".into(),
        Ok(None) => format!("it did not answer an unknown method within {:?}", link.patience),
        Err(lost) => return report_loss(&lost, Check::UnknownMethod, during, report),
    };
    // Synaps never asked this of version 1.
    report.add(Check::UnknownMethod, is_v2, problem, FIX);
}

/// Checks that a request which is canceled at once is still answered.
pub(super) async fn cancel(link: &mut Link, method: &str, params: &Value, report: &mut Report) {
    if link.is_lost {
        return;
    }
    let ended = async {
        let mut pending = link.send(method, params).await?;
        link.cancel(&mut pending).await
    };
    report_cancel(ended.await.err(), method, report);
}

pub(super) fn report_cancel(lost: Option<Lost>, method: &str, report: &mut Report) {
    match lost {
        None => report.ran(Check::Cancel),
        Some(Lost::Silent(_)) => report.fail(
            Check::Cancel,
            format!("it did not answer a canceled {method} within {GRACE:?}, so it would be replaced"),
            "keep reading stdin while you work, and on $/cancelRequest answer that id with anything",
        ),
        Some(lost) => report_loss(&lost, Check::Cancel, &format!("a canceled {method}"), report),
    }
}

pub(super) async fn shutdown(link: &mut Link, report: &mut Report) {
    if link.is_lost {
        return;
    }
    report.ran(Check::Shutdown);
    // To exit in place of an answer is fine.
    if let Ok(mut pending) = link.send(SHUTDOWN, &Value::Null).await
        && let Ok(None) = link.wait(&mut pending, GRACE).await
    {
        let problem = "it did not answer `shutdown`, so each stop waits for it";
        report.warn(Check::Shutdown, problem, "answer it with anything");
    }
    match link.hang_up().await {
        Some(status) if status.success() => {}
        Some(status) => {
            let problem = format!("at its shutdown, it ended with {status}");
            report.fail(Check::Shutdown, problem, "see its log; exit with 0 when stdin closes");
        }
        None => {
            let problem = format!("it still ran {GRACE:?} after its stdin closed, and was killed");
            report.fail(Check::Shutdown, problem, "exit when stdin closes");
        }
    }
}

/// Judges what the extension wrote besides its answers.
pub(super) fn output(conduct: Conduct, report: &mut Report) {
    let Conduct { first_stray, stray_lines, unaddressed, log, .. } = conduct;
    report.ran(Check::Framing);
    report.log = log;
    if let Some(first) = first_stray {
        let is_message = serde_json::from_str(&first).is_ok_and(|line: Value| {
            ["result", "error", "method"].iter().any(|key| line.get(key).is_some())
        });
        let fix = if is_message {
            format!("send each message as {FRAME}, and answer only requests, under their own ids")
        } else {
            "log to stderr; text on stdout is skipped, but can land inside a frame".into()
        };
        let problem = format!("stray text on its stdout (lines: {stray_lines}), first: {first}");
        report.fail(Check::Framing, problem, fix);
    }
    if let Some(method) = unaddressed {
        let problem = format!("it sent a {method} that names no request, so nobody would see it");
        report.fail(Check::Framing, problem, "set request_id to the request's JSON-RPC id");
    }
}
