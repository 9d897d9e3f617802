//! Runs the model: text in, vector out.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rten::{Model, ModelOptions, RunOptions, ThreadPool, Value};
use tokenizers::{EncodeOptions, Tokenizer, TruncationParams};

use super::vector::{DIMENSIONS, Vector};
use super::{graph, model};
use crate::{Error, Result};

/// The model has no more positions than this. The rest of a text is ignored.
const MAX_TOKENS: usize = 512;

/// Prose reaches [`MAX_TOKENS`] well within this many bytes, so no more is tokenized.
const MAX_BYTES: usize = 16 * MAX_TOKENS;

/// An English question may hold this many names or terms that are no token.
const JARGON_WORDS: usize = 2;

/// Of the other words, nearly all are tokens in English, and under half in Spanish or German.
const FAMILIAR: Range<f32> = 0.6..0.85;

/// The model, in memory. Any number of threads may use it at once.
pub struct Encoder {
    model: Model,
    tokenizer: Tokenizer,
}

/// When a [`Runner`] gets the processor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Normal,
    /// Only when nothing else wants it.
    Idle,
}

/// A thread that does the model's arithmetic. It holds no lock, so at idle priority it can starve
/// without holding up anyone but its caller.
pub struct Runner(Arc<ThreadPool>);

impl Runner {
    pub fn new(priority: Priority) -> Self {
        let thread = ThreadPool::with_num_threads(1);
        if priority == Priority::Idle {
            thread.run(|| {
                let parameter = libc::sched_param { sched_priority: 0 };
                // SAFETY: `parameter` outlives the call, and pid 0 is the calling thread.
                if unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameter) } != 0 {
                    let error = std::io::Error::last_os_error();
                    log::warn!("cannot embed at idle priority: {error}");
                }
            });
        }
        Self(Arc::new(thread))
    }
}

impl Encoder {
    /// Loads the model that is installed at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let model = ModelOptions::with_all_ops()
            .prepack_weights(true)
            .load(model::read(path)?)
            .map_err(model::unusable)?;
        let json = model.metadata().get(graph::TOKENIZER).unwrap_or_default();
        let tokenizer = tokenizers::from_str(json).map_err(model::unusable)?;
        Ok(Self { model, tokenizer })
    }

    /// The vector of a question, to compare with those of passages.
    pub fn question(&self, text: &str, runner: &Runner) -> Result<Vector> {
        self.embed("query: ", text, runner)
    }

    /// The vector of a text that may answer questions.
    pub fn passage(&self, text: &str, runner: &Runner) -> Result<Vector> {
        self.embed("passage: ", text, runner)
    }

    /// From 0 to 1: how well the model knows the language of `text`. It was trained on English,
    /// most of whose words are one token each. It spells other languages in fragments.
    pub fn familiarity(&self, text: &str) -> f32 {
        let text = &text[..text.floor_char_boundary(MAX_BYTES)];
        let words = text.split(|letter: char| !letter.is_alphabetic());
        let (mut known, mut unknown, mut foreign) = (0_usize, 0_usize, 0);
        for word in words.filter(|word| !word.is_empty()) {
            match self.tokenize(word).as_deref() {
                _ if !word.is_ascii() => foreign += 1,
                Ok([_start, _word, _end]) => known += 1,
                _ => unknown += 1,
            }
        }
        let share = match foreign + unknown.saturating_sub(JARGON_WORDS) {
            0 => 1.0,
            strange => known as f32 / (known + strange) as f32,
        };
        ((share - FAMILIAR.start) / (FAMILIAR.end - FAMILIAR.start)).clamp(0.0, 1.0)
    }

    /// The model was trained with these prefixes, and on the mean of its tokens' vectors.
    fn embed(&self, prefix: &str, text: &str, runner: &Runner) -> Result<Vector> {
        let text = [prefix, &text[..text.floor_char_boundary(MAX_BYTES)]].concat();
        let states = self
            .tokenize(&text)
            .and_then(|tokens| self.run(tokens, runner))
            .map_err(|error| Error::other(format!("the model failed: {error}")))?;
        let mut sum = [0.0; DIMENSIONS];
        for state in states.as_chunks::<DIMENSIONS>().0 {
            for (total, value) in sum.iter_mut().zip(state) {
                *total += value;
            }
        }
        Ok(Vector::new(&sum))
    }

    fn tokenize(&self, text: &str) -> tokenizers::Result<Vec<i32>> {
        let mut options = EncodeOptions::default();
        options.truncation = TruncationParams::new(MAX_TOKENS).into();
        // A `[SEP]` in the text is text.
        options.encode_special_tokens = true;
        let encodings = self.tokenizer.encode(text, &options).wait()?;
        Ok(encodings[0].ids().iter().map(|&id| id as i32).collect())
    }

    fn run(&self, tokens: Vec<i32>, runner: &Runner) -> tokenizers::Result<Vec<f32>> {
        let shape = [1, tokens.len()];
        let positions: Vec<i32> = (0..).take(tokens.len()).collect();
        let mut inputs = Vec::new();
        for (name, values) in [(graph::TOKENS, tokens), (graph::POSITIONS, positions)] {
            let value = Value::from_shape(shape, values)?;
            inputs.push((self.model.node_id(name)?, value.into()));
        }
        let options = RunOptions::default().with_thread_pool(Some(runner.0.clone()));
        let outputs = [self.model.node_id(graph::STATES)?];
        let [states] = self.model.run_n(inputs, outputs, Some(options))?;
        Ok(states.into_shape_vec::<f32, 3>()?.1)
    }
}
