//! A random program, and what the server will answer to each of its requests.

use rand::prelude::*;

#[derive(Debug)]
pub enum Step {
    Request(usize),
    /// A transient failure of the body's own, this many times.
    Fail(u32, std::cell::Cell<u32>),
    Sleep(u64),
    Sequence(Vec<Step>),
    Join(Vec<Step>),
    TryJoin(Vec<Step>),
    /// The second step runs if the first fails.
    Fallback(Box<[Step; 2]>),
    /// Drops the step after this many milliseconds, and goes on whatever became of it.
    Abandon(u64, Box<Step>),
    Disguise(Disguise, Box<Step>),
    Call(Call, Box<Step>),
    PollUntil(Box<Step>),
    /// Each of these calls runs the step through one `Coalescer`.
    Share(Vec<Call>, Box<Step>),
}

/// What a body makes of an error.
#[derive(Clone, Copy, Debug)]
pub enum Disguise {
    /// A type that holds it but does not show it.
    Hidden,
    /// Another `KsefApiError`.
    Replaced,
    /// A type with nothing of it.
    Lost,
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub form: Form,
    pub max_attempts: u32,
    pub timeout_ms: Option<u64>,
    pub deadline_ms: Option<u64>,
    /// Indices into the world's limiters and breakers.
    pub limiter: usize,
    pub breaker: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// These use none of the call's other settings.
    Bare,
    Once,
    StartingOver,
    Vouching,
    Declaring,
    /// With a policy, and the limiter or the breaker as the name says.
    Timed,
    Paced,
    Guarded,
    Function,
    PacedFunction,
}

#[derive(Debug)]
pub struct Request {
    pub is_write: bool,
    pub via: Via,
    /// An index into the world's adapters.
    pub adapter: usize,
    pub answers: Vec<Answer>,
    /// The answer once those are used up.
    pub then: Answer,
    pub latency_ms: u64,
    pub around: Around,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    SendKsef,
    Adapter,
    Layer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Status(u16),
    /// A 429 with this `Retry-After`.
    Wait(u64),
    Reset,
    /// A reset after a long silence.
    Hang,
}

/// What stands around a request, and so what may be expected of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Around {
    /// The program can succeed without it.
    pub is_optional: bool,
    pub is_vouched: bool,
    /// An outer loop, which repeats what has been given up on.
    pub is_in_loop: bool,
    /// Further callers of a `Coalescer`. One that comes after the result starts a run of its own.
    pub sharers: u32,
}

#[derive(Debug)]
pub struct Program {
    pub root: Step,
    pub requests: Vec<Request>,
    /// Each URL always gives the same answer.
    pub is_steady: bool,
}

pub const ADAPTERS: usize = 5;
pub const MOST_ATTEMPTS: u32 = 3;

struct Generator {
    rng: StdRng,
    requests: Vec<Request>,
    is_steady: bool,
    may_hang: bool,
}

impl Program {
    pub fn generate(seed: u64, may_hang: bool) -> Self {
        let (rng, is_steady) = (StdRng::seed_from_u64(seed), seed.is_multiple_of(3));
        let mut generator = Generator { rng, requests: Vec::new(), is_steady, may_hang };
        let depth = generator.rng.random_range(1..5);
        let root = generator.call_around(depth, Around::default());
        Self { root, requests: generator.requests, is_steady }
    }
}

impl Generator {
    fn step(&mut self, depth: u32, around: Around) -> Step {
        let optional = Around { is_optional: true, ..around };
        let several = |this: &mut Self| {
            (0..this.rng.random_range(2..4)).map(|_| this.step(depth - 1, around)).collect()
        };
        match self.rng.random_range(if depth == 0 { 0..10 } else { 5..32 }) {
            0..=7 => self.request(around),
            8 if self.is_steady => Step::Fail(u32::MAX, 0.into()),
            8 => Step::Fail(self.pick([1, 1, 2, 9]), 0.into()),
            9 => Step::Sleep(self.pick([3, 70, 400])),
            10..=14 => Step::Sequence(several(self)),
            15 | 16 => Step::Join(several(self)),
            17 | 18 => Step::TryJoin(several(self)),
            19 | 20 => Step::Fallback([(); 2].map(|()| self.step(depth - 1, optional)).into()),
            21 => Step::Abandon(self.pick([0, 9, 45, 500]), self.step(depth - 1, optional).into()),
            22 | 23 => {
                let disguise = self.pick([Disguise::Hidden, Disguise::Replaced, Disguise::Lost]);
                Step::Disguise(disguise, self.step(depth - 1, around).into())
            }
            24 => {
                Step::PollUntil(self.step(depth - 1, Around { is_in_loop: true, ..around }).into())
            }
            25 => {
                let callers: Vec<_> =
                    (0..self.rng.random_range(1..4)).map(|_| self.call()).collect();
                let around = callers.iter().fold(around, |around, call| around.inside(call.form));
                let sharers = (around.sharers + 1) * u32::try_from(callers.len()).unwrap() - 1;
                Step::Share(callers, self.step(depth - 1, Around { sharers, ..around }).into())
            }
            _ => self.call_around(depth - 1, around),
        }
    }

    fn call_around(&mut self, depth: u32, around: Around) -> Step {
        let call = self.call();
        Step::Call(call, self.step(depth, around.inside(call.form)).into())
    }

    fn call(&mut self) -> Call {
        use Form::*;
        let usual = [Bare, Bare, Once, Timed, Timed, Paced, Guarded, Function, PacedFunction];
        Call {
            form: if self.rng.random_bool(0.15) {
                self.pick([StartingOver, Vouching, Declaring])
            } else {
                self.pick(usual)
            },
            max_attempts: self.pick([1, MOST_ATTEMPTS, MOST_ATTEMPTS, MOST_ATTEMPTS]),
            timeout_ms: self.pick([None, Some(250), Some(333)]),
            deadline_ms: self.pick([None, None, None, Some(777), Some(4321)]),
            limiter: self.pick([0, 1]),
            breaker: self.pick([0, 1]),
        }
    }

    fn request(&mut self, around: Around) -> Step {
        use Answer::*;
        let hang = if self.may_hang { Hang } else { Reset };
        let faults =
            [Status(503), Status(503), Status(429), Wait(1), Reset, hang, Status(400), Status(401)];
        let count = if self.is_steady { 0 } else { self.pick([0, 0, 0, 1, 1, 2, 4]) };
        let is_down = self.is_steady && self.rng.random_bool(0.3);
        let request = Request {
            is_write: self.rng.random_bool(0.25),
            via: self.pick([Via::SendKsef, Via::Adapter, Via::Layer]),
            adapter: self.rng.random_range(0..ADAPTERS),
            answers: (0..count).map(|_| self.pick(faults)).collect(),
            then: if is_down {
                self.pick([Status(503), Status(429), Reset, hang])
            } else {
                Status(200)
            },
            latency_ms: self.pick([1, 7, 20, 60]),
            around,
        };
        self.requests.push(request);
        Step::Request(self.requests.len() - 1)
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.random_range(0..N)]
    }
}

impl Around {
    fn inside(mut self, form: Form) -> Self {
        self.is_vouched |= form == Form::Vouching;
        self.is_in_loop |=
            matches!(form, Form::StartingOver | Form::Function | Form::PacedFunction);
        self
    }
}
