use futures_util::FutureExt;
use retry_runtime::{Group, KsefLimiters, Limiter, Quota, RateLimits};
use serde_json::json;
use tokio::time::sleep;

use crate::support::{rows, secs};

fn is_blocked(limiter: &Limiter) -> bool {
    limiter.acquire().now_or_never().is_none()
}

fn share_a_counter(a: &Limiter, b: &Limiter) -> bool {
    assert!(!is_blocked(b));
    a.block_for(secs(1));
    is_blocked(b)
}

#[tokio::test(start_paused = true)]
async fn every_route_has_its_groups_limits_and_counter() {
    let table: Vec<_> = rows(include_str!("../data/endpoints.tsv")).collect();
    for row in &table {
        let limiters = KsefLimiters::new().context("a");
        let limiter = limiters.route(row[0], row[1]);
        let [second, minute, hour] = [3, 4, 5].map(|at| row[at].parse::<i64>().unwrap());
        let quota = json!({"perSecond": second, "perMinute": minute, "perHour": hour});
        assert_eq!(limiter.quota(), serde_json::from_value(quota).unwrap(), "{row:?}");

        limiters.update(
            &serde_json::from_value(
                json!({row[2]: {"perSecond": -1, "perMinute": -1, "perHour": 777}}),
            )
            .unwrap(),
        );
        assert_eq!(limiter.quota(), Quota::new().per_hour(777), "{row:?}");

        limiter.block_for(secs(1));
        for other in &table {
            let url = format!(
                "https://ksef.example/api/v2{}/?a=/tokens",
                other[1].replace(['{', '}'], "")
            );
            let shares = other == row || (other[2] == row[2] && row[2] != "other");
            assert_eq!(
                is_blocked(&limiters.route(other[0].to_lowercase(), url)),
                shares,
                "{row:?} {other:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn which_limiters_share_a_counter() {
    let ksef = KsefLimiters::new();
    let (a, b) = (ksef.context("5213456784"), ksef.context("5213456784-12345"));
    assert!(!share_a_counter(&a.group(Group::InvoiceSend), &b.group(Group::InvoiceSend)));
    assert!(share_a_counter(&a.group(Group::Anonymous), &b.group(Group::Anonymous)));
    assert!(share_a_counter(&a.route("GET", "/new"), &a.route(reqwest::Method::PUT, "/tokens")));
    for spelling in ["5213456784", " 521-345-67-84\n", "PL 521 345 67 84"] {
        assert!(
            is_blocked(&ksef.clone().context(spelling).group(Group::InvoiceSend)),
            "{spelling}"
        );
    }
}

#[test]
fn update_keeps_what_it_does_not_name_and_skips_what_it_does_not_know() {
    let limiters = KsefLimiters::new().context("a");
    limiters.update(&RateLimits::default().with(Group::InvoiceSend, Quota::new().per_hour(1)));
    let reported = json!({
        "invoiceMetadata": {"perSecond": 80, "perMinute": -1, "perHour": 200, "perDay": 5},
        "invoiceDownload": null,
        "invoiceExport": {},
        "anonymous": -1,
        "session_list": {"per_second": "7", "perMinute": null},
        "global": {"perSecond": 1},
        "version": "2.8",
    });
    limiters.update(&serde_json::from_value(reported).unwrap());
    assert_eq!(
        limiters.group(Group::InvoiceMetadata).quota(),
        Quota::new().per_second(80).per_hour(200)
    );
    assert_eq!(limiters.group(Group::InvoiceSend).quota(), Quota::new().per_hour(1));
    assert_eq!(
        limiters.group(Group::SessionList).quota(),
        Group::SessionList.default_quota().per_second(7)
    );
    for group in [Group::InvoiceDownload, Group::InvoiceExport, Group::Anonymous] {
        assert_eq!(limiters.group(group).quota(), group.default_quota());
    }
}

#[test]
fn share_scales_default_and_updated_limits() {
    let shared = |share| {
        let limiters = KsefLimiters::new().share(share).context("a");
        limiters.update(
            &RateLimits::default()
                .with(Group::Other, Quota::new().per_second(0).per_minute(2).per_hour(100)),
        );
        limiters.route("GET", "/tokens").quota()
    };
    for (share, minute, hour) in
        [(0.29, 1, 29), (0.0, 1, 1), (-1.0, 1, 1), (f64::NAN, 1, 1), (7.0, 2, 100)]
    {
        assert_eq!(
            shared(share),
            Quota::new().per_second(0).per_minute(minute).per_hour(hour),
            "{share}"
        );
    }
    let ksef = KsefLimiters::new();
    let taken_before = ksef.context("a").group(Group::Anonymous);
    drop(ksef.share(0.5));
    assert_eq!(taken_before.quota(), Quota::new().per_second(30));
}

#[tokio::test(start_paused = true)]
async fn only_a_context_with_nothing_to_remember_is_forgotten() {
    let ksef = KsefLimiters::new();
    let _handles = (ksef.context("handle"), ksef.context("limiter").group(Group::Other));
    ksef.context("updated").update(&RateLimits::default().with(Group::Other, Quota::new()));
    ksef.context("as default")
        .update(&RateLimits::default().with(Group::Other, Group::Other.default_quota()));
    ksef.context("blocked").group(Group::Other).block_for(secs(5000));
    drop(ksef.context("used").group(Group::Other).acquire().await);

    for (wait, kept) in [(3000, 5), (1000, 4), (1000, 3)] {
        sleep(secs(wait)).await;
        drop(ksef.context("handle"));
        assert!(format!("{ksef:?}").contains(&format!("contexts: {kept},")), "{ksef:?}");
    }
}
