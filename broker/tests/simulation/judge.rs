//! Holding what a user sees against the states that the model allows.

use std::fmt::Debug;

use crate::model::Model;
use crate::step::{Setup, Step};
use crate::view::View;

pub struct Judge {
    /// The states that fit all that was seen. A crash can leave open what does not show yet, such as an idle time.
    pub models: Vec<Model>,
    /// Each step, with its fault in words.
    history: Vec<(Step, String)>,
}

impl Judge {
    pub fn new(setup: Setup) -> Judge {
        Judge { models: vec![Model::new(setup)], history: Vec::new() }
    }

    pub fn note(&mut self, step: &Step, fault: impl Debug) {
        self.history.push((step.clone(), format!("{fault:?}")));
    }

    /// `None` once there have been so many.
    pub fn next_step(&self, count: usize, random: &mut fastrand::Rng) -> Option<Step> {
        let earlier: Vec<_> = self.history.iter().map(|(step, _)| step).collect();
        let draws = std::iter::repeat_with(|| crate::choice::step(&self.models[0], &earlier, random));
        draws.take_while(|_| earlier.len() < count).flatten().next()
    }

    fn story(&self) -> String {
        let steps = self.history.iter().map(|(step, fault)| format!("\n  {step:?}, {fault}"));
        format!("in {:?} after{}", self.models[0].setup, steps.collect::<String>())
    }

    pub fn expect<T>(&self, outcome: Result<T, impl Into<anyhow::Error>>) -> T {
        outcome.unwrap_or_else(|error| panic!("{:#} {}", error.into(), self.story()))
    }

    pub fn keep_those_that_fit(&mut self, possible: Vec<Model>, view: anyhow::Result<View>) {
        let (view, expected, mut fitting) = (self.expect(view), possible[0].clone().take_view(), Vec::new());
        for mut model in possible {
            if model.take_view() == view && !fitting.contains(&model) {
                fitting.push(model);
            }
        }
        assert!(!fitting.is_empty(), "found {view:?}\nnot   {expected:?}\n{}", self.story());
        self.models = fitting;
    }
}
