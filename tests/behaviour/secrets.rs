use std::error::Error;

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{KsefApiError, SendKsef};
use serde_json::json;

use crate::support::{ClosedPort, Log, ms};

const SECRET: &str = "s3cr3t-v4lue";

fn assert_clean(error: &KsefApiError) {
    for link in std::iter::successors(Some(error as &dyn Error), |&link| link.source()) {
        let printed = format!("{link} {link:?} {link:#?}");
        assert!(!printed.contains(SECRET) && !printed.contains("127.0.0.1"), "{printed}");
    }
}

#[tokio::test]
async fn no_error_shows_a_token_a_url_or_a_raw_body() {
    let (ksef, closed) = (StandIn::unlimited().await, ClosedPort::new());
    let direct = reqwest::Client::builder().no_proxy().timeout(ms(300)).build().unwrap();
    let proxy =
        reqwest::Proxy::all(closed.url().replace("//", &format!("//user:{SECRET}@"))).unwrap();
    let proxied = reqwest::Client::builder().proxy(proxy).build().unwrap();
    let get = |http: &reqwest::Client, url: &str| {
        http.get(format!("{url}/{SECRET}?key={SECRET}")).bearer_auth(SECRET)
    };

    let faults = [
        Fault::Reset,
        Fault::Hang,
        Fault::CutOff(200),
        Fault::redirect(302, &format!("ftp://127.0.0.1/{SECRET}")),
        Fault::Reply(500, vec![("set-cookie".into(), SECRET.into())], SECRET.into()),
        Fault::reply(400, &json!({"token": SECRET, "instance": SECRET})),
        Fault::reply(
            401,
            &json!({"message": format!("unknown token '{SECRET}'"), "errors": [SECRET]}),
        ),
        Fault::reply(200, &json!(SECRET)),
    ];
    for fault in faults {
        ksef.script("/", [fault.clone(), fault]);
        assert_clean(
            &async { get(&direct, ksef.url()).send_ksef().await?.json::<u8>() }.await.unwrap_err(),
        );
        let plain =
            async { get(&direct, ksef.url()).send().await?.error_for_status()?.json::<u8>().await };
        assert_clean(&plain.await.unwrap_err().into());
    }
    for (http, url) in
        [(&direct, &*closed.url()), (&proxied, ksef.url()), (&direct, "ftp://127.0.0.1")]
    {
        assert_clean(&get(http, url).send_ksef().await.unwrap_err());
        assert_clean(&KsefApiError::network(get(http, url).send().await.unwrap_err()));
    }

    ksef.script(
        "/",
        [Fault::Reply(200, vec![("set-cookie".into(), SECRET.into())], SECRET.into())],
    );
    assert!(!format!("{:?}", get(&direct, ksef.url()).send_ksef().await.unwrap()).contains(SECRET));
}

#[test]
fn urls_and_tokens_in_messages_are_not_printed() {
    let texts = [
        format!("cannot reach (https://127.0.0.1/{SECRET}) now"),
        format!("cannot GET /tokens?key={SECRET} now"),
        format!("cannot use \"Bearer  {SECRET}\" now"),
        format!("cannot GET /v2/invoices/{SECRET} now"),
        format!("cannot use key: '{SECRET}' now"),
        format!("cannot use accessToken={SECRET} now"),
        format!("cannot use Basic dXNlcjo{SECRET} now"),
        format!("cannot use eyJhbGciOiJub25lIn0.{SECRET}.x now"),
    ];
    for text in texts {
        let errors = [
            KsefApiError::http(400, &text),
            KsefApiError::network(&*text),
            std::io::Error::other(&*text).into(),
        ];
        for error in errors {
            assert!(
                error.to_string().contains("cannot") && error.to_string().ends_with("] now"),
                "{error}"
            );
            assert_clean(&error.with_context("token", SECRET));
        }
    }
}

#[tokio::test]
async fn a_quoted_secret_is_hidden_however_it_was_sent() {
    let (ksef, log) = (StandIn::unlimited().await, Log::start());
    let client = |name: &'static str, is_sensitive| {
        let mut value: reqwest::header::HeaderValue = SECRET.parse().unwrap();
        value.set_sensitive(is_sensitive);
        let headers = [(name.parse().unwrap(), value)].into_iter().collect();
        reqwest::Client::builder().no_proxy().default_headers(headers).build().unwrap()
    };
    let plain = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = || plain.get(ksef.url());
    let requests = [
        (400, get().header("x-api-key", SECRET)),
        (400, get().header("cookie", format!("theme=dark; id={SECRET}"))),
        (400, get().basic_auth("user", Some(SECRET))),
        (400, get().basic_auth(SECRET, None::<&str>)),
        (400, get().query(&[("api_key", SECRET)])),
        (500, client("x-tenant", false).get(ksef.url())),
        (401, client("authorization", true).get(ksef.url())),
    ];
    for (status, request) in requests {
        let text = format!("we do not know '{SECRET}' here");
        let warning = vec![("x-system-warning".to_owned(), text.clone())];
        ksef.script(
            "/",
            [Fault::Reply(status, warning, json!({"message": text}).to_string().into())],
        );
        let error = request.send_ksef().await.unwrap_err();
        assert_clean(&error);
        let events = log.events().join("\n");
        assert!(events.contains("we do not know") && !events.contains(SECRET), "{events}");
        assert!(error.message().starts_with("we do not know"), "{error}");
    }
}

#[tokio::test]
async fn what_is_no_secret_is_still_quoted() {
    let ksef = StandIn::unlimited().await;
    let message = "version 2027-01-01 of application/json failed for trace-0001 and order-a1234";
    ksef.script("/", [Fault::reply(403, &json!({"message": message}))]);
    let request = reqwest::Client::builder().no_proxy().build().unwrap().get(ksef.url());
    let request = request.header("api-version", "2027-01-01").header("accept", "application/json");
    let error = request.header("x-request-id", "trace-0001").send_ksef().await.unwrap_err();
    assert_eq!(error.message(), message);
}

#[tokio::test]
async fn a_secret_is_hidden_in_each_form_in_which_it_is_quoted() {
    let (ksef, http) = (StandIn::unlimited().await, reqwest::Client::new());
    let query = |query| http.get(format!("{}/a?{query}", ksef.url()));
    let header = |name, value| http.get(ksef.url()).header(name, value);
    let cases = [
        (query("sig=Ab3%2Bx9Qz%3D"), 400, "Ab3%2Bx9Qz%3D"),
        (query("sig=Ab3%2Bx9Qz%3D"), 400, "Ab3+x9Qz="),
        (query("page=2&api_key=Ab3+x9Qzk"), 400, "Ab3+x9Qzk"),
        (query("appid=Zq81Lm77abc"), 401, "Zq81Lm77abc"),
        (header("x-api-key", "my dog has 4 legs"), 400, "my dog has 4 legs"),
        (header("x-api-key", "k9;Tr=4x,Zq81"), 400, "k9;Tr=4x,Zq81"),
        (header("cookie", "theme=dark; sid=a8Kq2z"), 400, "sid=a8Kq2z"),
        (query("").basic_auth("user", Some("test")), 400, "test"),
    ];
    for (request, status, quote) in cases {
        let message = format!("the latest try, {quote}, failed");
        ksef.script("/", [Fault::reply(status, &json!({"message": message}))]);
        let error = request.send_ksef().await.unwrap_err();
        assert_eq!(error.message(), "the latest try, [token], failed");
    }

    ksef.script("/", [Fault::reply(404, &json!({"message": "no order a1b2c3d4e5"}))]);
    let error = query("order=a1b2c3d4e5").send_ksef().await.unwrap_err();
    assert_eq!(error.message(), "no order a1b2c3d4e5");
}

#[tokio::test]
async fn what_only_may_be_a_secret_is_kept_but_not_printed() {
    const NUMBER: &str = "5213456784-20261001-0000000000AB-00";
    let (ksef, log) = (StandIn::unlimited().await, Log::start());
    // A sensitive default header cannot be read, so any word of a 403 may be its value.
    let mut key = reqwest::header::HeaderValue::from_static("unreadable");
    key.set_sensitive(true);
    let headers = [(reqwest::header::AUTHORIZATION, key)].into_iter().collect();
    let http = reqwest::Client::builder().no_proxy().default_headers(headers).build().unwrap();
    for (status, quote) in [(404, "7010001453"), (403, NUMBER)] {
        let message = format!("{quote} has no such invoice");
        let id = ("x-request-id".into(), format!("7010001453/{SECRET}"));
        ksef.script(
            "/",
            [Fault::Reply(status, vec![id], json!({"message": message}).to_string().into())],
        );
        let get = || http.get(ksef.url()).header("x-nip", "7010001453").header("x-api-key", SECRET);
        let error = retry_runtime::with_http_retry(|| get().send_ksef(), crate::support::once())
            .await
            .unwrap_err();
        assert_eq!((error.message(), error.request_id()), (&*message, Some("7010001453/[token]")));
        let printed = format!("{error} {error:?} {:?}", log.events());
        assert!(
            printed.contains("giving up")
                && !printed.contains(quote)
                && !printed.contains("7010001453"),
            "{printed}"
        );
    }
}
