//! Turning the library's errors into one line that is safe to log.
//!
//! Its own texts quote URLs and the server's answers, and either can hold a key or a signature. It offers a
//! failed request's status only as text.

use super::objects::Failure;

const STATUS: &str = "non-2xx status code: ";
const REASON_CHARS_MAX: usize = 200;

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn status(text: &str) -> Option<u16> {
    between(text, STATUS, " ")?.parse().ok()
}

pub(super) fn says_no_bucket(error: &object_store::Error) -> bool {
    matches!(between(&error.to_string(), "<Code>", "</Code>"), Some("NoSuchBucket" | "ContainerNotFound"))
}

pub(super) fn is_past_the_end(error: &object_store::Error) -> bool {
    status(&error.to_string()) == Some(416)
}

pub(super) fn explain(error: &object_store::Error) -> Failure {
    let text = error.to_string();
    let refusal = |reason: &str| Failure { reason: reason.into(), is_refusal: true };
    if says_no_bucket(error) {
        return refusal("the bucket does not exist");
    }
    if let Some(status) = status(&text) {
        let is_plain = |code: &&str| code.len() < 64 && code.chars().all(|it| it.is_ascii_alphanumeric());
        let code = between(&text, "<Code>", "</Code>").filter(is_plain);
        let answer = code.map_or(status.to_string(), |code| format!("{status} {code}"));
        return match status {
            401 | 403 => refusal(&format!("the credentials are wrong, or do not allow it ({answer})")),
            _ => Failure {
                reason: format!("the store answered {answer}"),
                is_refusal: matches!(status, 404 | 405 | 501) || status == 400 && code != Some("RequestTimeout"),
            },
        };
    }
    if let object_store::Error::NotImplemented { .. } = error {
        return refusal("the store cannot create an object only if it is absent");
    }
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map_or_else(String::new, ToString::to_string);
    if cause.contains("scheme is not allowed") {
        return refusal("the endpoint is plain HTTP, which needs AWS_ALLOW_HTTP=true or the like");
    }
    let words = cause.split_whitespace().take_while(|word| !word.contains('<')).filter(|word| !word.contains("://"));
    let cause: String = words.collect::<Vec<_>>().join(" ").chars().take(REASON_CHARS_MAX).collect();
    // Without credentials in the environment, the library asks the cloud's metadata service for some.
    let is_about_credentials =
        ["/latest/api/token", "/computeMetadata/", "/metadata/identity/"].iter().any(|it| text.contains(it));
    let reason = if is_about_credentials { format!("no credentials were found ({cause})") } else { cause };
    Failure { reason, is_refusal: false }
}
