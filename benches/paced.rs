//! Whole jobs under KSeF's limits, on a paused clock, with 10 to 200 ms of latency each way.
//! Draws `docs/paced.svg`.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::join_all;
use ksef_stand_in::Windows;
use plotters::prelude::*;
use rand::prelude::*;
use retry_benches::governors::Governors;
use retry_runtime::{KsefApiError, Limiter, Quota, ksef_retry};
use throttle_net::{Hybrid, SlidingWindowLog, TokioClock};
use tokio::time::{Instant, sleep};

type Limits = [u32; 3];

const WINDOWS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(60), Duration::from_secs(3600)];
const JOBS: [(&str, Limits, usize); 3] =
    [("downloads", [8, 16, 64], 48), ("downloads", [8, 16, 64], 64), ("sends", [10, 30, 180], 180)];
const SEEDS: u64 = 20;

#[derive(Clone, Copy, Debug)]
enum Contender {
    KsefRetry,
    Backon,
    GovernorBurst,
    GovernorEven,
    ThrottleNet,
    /// Each window is longer by the greatest difference in latency, which a real client must guess.
    ThrottleNetPadded,
}

const CONTENDERS: [(Contender, &str); 6] = [
    (Contender::KsefRetry, "ksef_retry with a limiter"),
    (Contender::Backon, "backon alone"),
    (Contender::GovernorBurst, "backon + governor, bursts"),
    (Contender::GovernorEven, "backon + governor, even"),
    (Contender::ThrottleNet, "backon + throttle-net"),
    (Contender::ThrottleNetPadded, "backon + throttle-net, padded"),
];

struct Server {
    windows: RefCell<Windows>,
    rng: RefCell<StdRng>,
    refused: Cell<usize>,
}

struct Run {
    seconds: f64,
    refused: usize,
    /// When each call that succeeded ended.
    done: Vec<f64>,
}

impl Server {
    async fn request(&self) -> Result<(), KsefApiError> {
        let latency = || sleep(Duration::from_millis(self.rng.borrow_mut().random_range(10..=200)));
        latency().await;
        let verdict = self.windows.borrow_mut().arrive();
        latency().await;
        self.refused.set(self.refused.get() + usize::from(verdict.is_err()));
        verdict.map_err(KsefApiError::rate_limited)
    }

    #[ksef_retry(max_attempts = 5, limit = limiter)]
    async fn ours(&self, limiter: &Limiter) -> Result<(), KsefApiError> {
        self.request().await
    }

    /// Five attempts too, obeying `Retry-After` in full as backon's docs show.
    async fn backon(&self, pace: impl AsyncFn()) -> Result<(), KsefApiError> {
        let attempt = || async {
            pace().await;
            self.request().await
        };
        let backoff = ExponentialBuilder::default().with_max_times(4);
        attempt.retry(backoff).adjust(|error, wait| wait.and(error.retry_after())).await
    }
}

async fn run(contender: Contender, limits: Limits, calls: usize, seed: u64) -> Run {
    let windows = Windows::new(limits.map(i64::from)).into();
    let (server, start) = (
        Server { windows, rng: StdRng::seed_from_u64(seed).into(), refused: 0.into() },
        Instant::now(),
    );
    let windows = || limits.into_iter().zip(WINDOWS);

    let limiter = Limiter::new(
        windows().fold(Quota::new(), |quota, (limit, window)| quota.per(limit, window)),
    );
    let governors = Governors::new(windows(), matches!(contender, Contender::GovernorBurst));
    let padding = Duration::from_millis(if matches!(contender, Contender::ThrottleNetPadded) {
        200
    } else {
        0
    });
    let logs = windows().map(|(limit, window)| {
        SlidingWindowLog::new(limit, window + padding).with_clock(TokioClock::new())
    });
    let hybrid = logs.fold(Hybrid::builder(), |hybrid, log| hybrid.limiter(log)).build();

    let call = async |_| {
        let result = match contender {
            Contender::KsefRetry => server.ours(&limiter).await,
            Contender::Backon => server.backon(async || ()).await,
            Contender::GovernorBurst | Contender::GovernorEven => {
                server.backon(async || governors.until_ready().await).await
            }
            Contender::ThrottleNet | Contender::ThrottleNetPadded => {
                server.backon(async || hybrid.acquire().await.unwrap()).await
            }
        };
        result.ok().map(|()| start.elapsed().as_secs_f64())
    };
    let mut done: Vec<_> = join_all((0..calls).map(call)).await.into_iter().flatten().collect();
    done.sort_by(f64::total_cmp);
    Run { seconds: start.elapsed().as_secs_f64(), refused: server.refused.get(), done }
}

fn simulate(contender: Contender, limits: Limits, calls: usize, seed: u64) -> Run {
    retry_benches::paused_runtime().block_on(run(contender, limits, calls, seed))
}

fn draw((_, limits, calls): (&str, Limits, usize)) -> Result<(), Box<dyn std::error::Error>> {
    const SECONDS: f64 = 300.0;
    let area =
        SVGBackend::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/paced.svg"), (900, 480))
            .into_drawing_area();
    area.fill(&WHITE)?;
    let title = format!("{calls} downloads under 8 a second, 16 a minute and 64 an hour");
    let mut chart = ChartBuilder::on(&area);
    let chart = chart
        .caption(title, ("sans-serif", 22))
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(50);
    let mut chart = chart.build_cartesian_2d(0.0..SECONDS, 0..calls + 12)?;
    let mut mesh = chart.configure_mesh();
    mesh.light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|x| format!("{x:.0}"))
        .x_desc("seconds")
        .y_desc("downloads done")
        .draw()?;

    let colours = [
        BLACK,
        RGBColor(213, 94, 0),
        RGBColor(230, 159, 0),
        RGBColor(204, 121, 167),
        RGBColor(0, 114, 178),
        RGBColor(0, 158, 115),
    ];
    for (at, (contender, name)) in CONTENDERS.into_iter().enumerate() {
        let Run { seconds, refused, done } = simulate(contender, limits, calls, 0);
        let shown: Vec<_> = done.iter().copied().filter(|&time| time < SECONDS).collect();
        let steps =
            shown.iter().enumerate().flat_map(|(count, &time)| [(time, count), (time, count + 1)]);
        let style = colours[at].stroke_width(if at == 0 { 5 } else { 2 });
        chart
            .draw_series(LineSeries::new(steps.chain([(SECONDS, shown.len())]), style))?
            .label(format!("{name}: {} done in {seconds:.0} s, {refused} × 429", done.len()))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}

fn main() {
    for (name, limits, calls) in JOBS {
        let bound = Windows::least_time(limits.map(i64::from), calls).as_secs_f64();
        println!(
            "\n| {calls} {name}, bound {bound} s | Mean s | Worst over the bound | Mean 429s | Mean lost |"
        );
        for (contender, name) in CONTENDERS {
            let runs: Vec<_> =
                (0..SEEDS).map(|seed| simulate(contender, limits, calls, seed)).collect();
            let mean =
                |of: &dyn Fn(&Run) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
            let worst = runs.iter().map(|run| run.seconds / bound - 1.0).fold(f64::MIN, f64::max);
            let (refused, lost) =
                (mean(&|run| run.refused as f64), mean(&|run| (calls - run.done.len()) as f64));
            println!(
                "| {name} | {:.1} | {:.1}% | {refused:.1} | {lost:.1} |",
                mean(&|run| run.seconds),
                100.0 * worst
            );
        }
    }
    println!("\n| Short job | Bound, s | Mean s |");
    for (limits, calls) in
        [([8, 16, 20], 16), ([20, 120, 240], 240), ([60, u32::MAX, u32::MAX], 600)]
    {
        let total: f64 = (0..SEEDS)
            .map(|seed| simulate(Contender::KsefRetry, limits, calls, seed).seconds)
            .sum();
        let bound = Windows::least_time(limits.map(i64::from), calls).as_secs();
        println!("| {calls} under {limits:?} | {bound} | {:.1} |", total / SEEDS as f64);
    }
    draw(JOBS[1]).unwrap();
}
