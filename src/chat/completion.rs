//! Starts the reply to a list of messages.

use std::sync::Arc;

use super::AnswerCache;
use super::answers::{key_of, label};
use super::compiled::Compiled;
use super::layout::{Fitted, Layout};
use super::options::{CacheUse, ChatOptions, ContextPolicy, Settings};
use super::request::Request;
use super::responder::{ChatResponder, Destination, replay};
use super::steering::{Calls, Rules, Steering};
use super::turn::Turn;
use crate::Token;
use crate::engine::{self, AnswerKey, Engine, Reply, Task, WhenFull};
use crate::error::{Result, TryClone, ensure, try_collect, try_copy, try_push};
use crate::sample::{Constraint, Grammar, MAX_TOP_LOG_PROBABILITIES, Sampler, SamplerOptions};
use crate::text::{ChatTemplate, MAX_COPIED_BYTES, Message, StopStrings, Tokenizer};

/// Answers requests in the shape of OpenAI's chat completions, and keeps no history.
///
/// One serves any number of threads. It holds the compiled template and recent grammars.
#[derive(Clone, Debug)]
pub struct Chat {
    pub(super) engine: Engine,
    template: ChatTemplate,
    options: Arc<ChatOptions>,
    pub(super) defaults: Arc<Settings>,
    constraints: Compiled<Grammar>,
    call_grammars: Compiled<Calls>,
}

impl Chat {
    /// Checks the options, and compiles the template.
    pub fn new(engine: &Engine, options: &ChatOptions) -> Result<Self> {
        options.check_size()?;
        let metadata = engine.model().metadata();
        let mut chat = Self {
            engine: engine.clone(),
            template: ChatTemplate::choose(metadata, options.template.as_deref())?,
            // The rest is in the defaults.
            options: Arc::new(ChatOptions {
                system: options.system.try_clone()?,
                template: options.template.try_clone()?,
                answer_cache: options.answer_cache.clone(),
                ignore_unknown_fields: options.ignore_unknown_fields,
                ..ChatOptions::default()
            }),
            defaults: Arc::new(Settings::new(
                options,
                SamplerOptions::recommended(metadata),
            )?),
            constraints: Compiled::default(),
            call_grammars: Compiled::default(),
        };
        let request = chat.read(options.request.as_deref().unwrap_or("{}"))?;
        ensure!(
            request.messages.is_empty() && request.choices == 1,
            InvalidArgument,
            "the options' request holds for every reply, so it cannot have messages or n"
        );
        chat.defaults = Arc::new(request.settings);
        Ok(chat)
    }

    /// Starts one reply: the first choice, unless the request's `choice` names another.
    pub fn complete(&self, request: &str) -> Result<Reply> {
        let request = self.read_whole(request)?;
        ensure!(
            request.choices == 1,
            InvalidArgument,
            "n must be 1 for one reply; use complete_all, or ask for each choice"
        );
        Ok(self.answer(request)?.swap_remove(0))
    }

    /// Starts a reply for each of the request's `n` choices. The prompt is computed once.
    pub fn complete_all(&self, request: &str) -> Result<Vec<Reply>> {
        self.answer(self.read_whole(request)?)
    }

    /// The tokens that the model would be given. There may be more than the context holds.
    pub fn prompt(&self, request: &str) -> Result<Vec<Token>> {
        let request = self.read_whole(request)?;
        if let Some(prompt) = request.prompt {
            return Ok(prompt);
        }
        let fitted = self.layout(&request.settings)?.shorten(&request.messages)?;
        Ok(fitted.prompt.tokens)
    }

    fn answer(&self, request: Request) -> Result<Vec<Reply>> {
        let Request {
            messages,
            prompt,
            mut settings,
            choices,
            ..
        } = request;
        if choices > 1 {
            let copied = settings.room().saturating_mul(choices as usize);
            ensure!(
                copied <= MAX_COPIED_BYTES,
                InvalidArgument,
                "n copies of the request's tools, variables and options take {copied} bytes, and the limit is {MAX_COPIED_BYTES}"
            );
        }
        if let Some(prompt) = &prompt {
            return for_each_choice(&mut settings, choices, &|it| self.go_on_from(prompt, it));
        }
        let fitted = self.layout(&settings)?.fit(&messages)?;
        for_each_choice(&mut settings, choices, &|it| {
            self.start_fitted(&messages, &fitted, it, None)
        })
    }

    /// Continues a prompt, with no template, no parsing of the reply and no answer cache.
    fn go_on_from(&self, prompt: &[Token], settings: &Settings) -> Result<Reply> {
        let reply = &settings.reply;
        let mut sampler = self.sampler(prompt, settings)?;
        if let Some(grammar) = &reply.grammar {
            sampler.constrain(Some(&self.constraint(grammar)?))?;
        }
        let mut request = engine::Request::new(try_copy(prompt, "the prompt")?, sampler);
        request.when_full = self.when_full(settings, prompt, self.tokenizer()?.adds_bos().into());
        request.max_tokens = reply.max_tokens.unwrap_or(usize::MAX);
        request.stop = reply.stop.clone();
        request.priority = reply.priority;
        request.speculate = reply.speculate;
        request.log_probabilities = reply.log_probabilities;
        request.special = reply.special;
        self.engine.submit(request)
    }

    fn when_full(&self, settings: &Settings, prompt: &[Token], usual_keep: usize) -> WhenFull {
        let keep = settings.keep.unwrap_or(usual_keep).min(prompt.len());
        match settings.when_full {
            ContextPolicy::Shift => WhenFull::Shift {
                keep: keep.min(self.engine.capacity() - 1),
            },
            _ => WhenFull::Stop,
        }
    }

    fn tokenizer(&self) -> Result<&Tokenizer> {
        self.engine.model().tokenizer()
    }

    pub(super) fn layout<'a>(&'a self, settings: &'a Settings) -> Result<Layout<'a>> {
        let capacity = self.engine.capacity();
        Layout::new(&self.template, self.tokenizer()?, capacity, settings)
    }

    /// Reads a request that adds to a history, and checks all but its messages.
    pub(super) fn read(&self, text: &str) -> Result<Request> {
        let request = self.read_any(text)?;
        ensure!(
            request.prompt.is_none(),
            InvalidArgument,
            "a conversation and a chat's options cannot have a prompt"
        );
        Ok(request)
    }

    fn read_any(&self, text: &str) -> Result<Request> {
        let lenient = self.options.ignore_unknown_fields;
        let (tokenizer, capacity) = (self.tokenizer()?, self.engine.capacity());
        let request = Request::parse(text, &self.defaults, tokenizer, capacity, lenient)?;
        let Settings { reply, sampler, .. } = &request.settings;
        sampler.check()?;
        StopStrings::new(&reply.stop)?;
        ensure!(
            reply.log_probabilities <= Some(MAX_TOP_LOG_PROBABILITIES),
            InvalidArgument,
            "log_probabilities must be {MAX_TOP_LOG_PROBABILITIES} at most"
        );
        if let Some(grammar) = &reply.grammar {
            let compiled = self.constraint(grammar);
            compiled.map_err(|error| match &request.grammar_field {
                Some(field) => error.about(field),
                None => error,
            })?;
        }
        Ok(request)
    }

    fn read_whole(&self, text: &str) -> Result<Request> {
        let mut request = self.read_any(text)?;
        let messages = &mut request.messages;
        if request.prompt.is_some() {
            ensure!(
                messages.is_empty() && !request.settings.must_call(),
                InvalidArgument,
                "a prompt is continued as it is, so it cannot come with messages or a tool_choice"
            );
            return Ok(request);
        }
        ensure!(
            !messages.is_empty(),
            InvalidArgument,
            "messages is missing or empty"
        );
        if let Some(system) = &self.options.system
            && messages[0].role != "system"
        {
            try_push(
                messages,
                Message::new("system", system.try_clone()?),
                "the messages",
            )?;
            messages.rotate_right(1);
        }
        Ok(request)
    }

    fn constraint(&self, grammar: &Grammar) -> Result<Constraint> {
        self.constraints
            .get_or(grammar, || Constraint::new(self.tokenizer()?, grammar))
    }

    /// Replays the answer or submits the request. A conversation's `turn` is told how it ends.
    pub(super) fn start(
        &self,
        messages: &[Message],
        settings: &Settings,
        turn: Option<Turn>,
    ) -> Result<Reply> {
        let fitted = self.layout(settings)?.fit(messages)?;
        self.start_fitted(messages, &fitted, settings, turn)
    }

    fn start_fitted(
        &self,
        messages: &[Message],
        fitted: &Fitted,
        settings: &Settings,
        mut turn: Option<Turn>,
    ) -> Result<Reply> {
        let tokens = &fitted.prompt.tokens;
        let dropped = messages.len() - fitted.kept.len();
        let cache = self.options.answer_cache.as_ref();
        let identity = cache.map(|_| self.engine.identity()).unwrap_or_default();
        let key = cache.map(|_| self.key(&identity, tokens, settings));
        let slot = cache.zip(key.transpose()?.flatten());

        let mut cache_error = None;
        if let Some((cache, key)) = &slot
            && settings.reply.cache != CacheUse::Refresh
        {
            match cache.find(key) {
                Ok(Some(record)) => {
                    let cache_error = cache.count_hit(key).err();
                    let reply = replay(&record, tokens.len(), dropped, *key, cache_error)?;
                    if let Some(turn) = turn {
                        turn.commit(record.message()?)?;
                    }
                    return Ok(reply);
                }
                Ok(None) => {}
                Err(error) => cache_error = Some(error),
            }
        }

        let task = Task {
            prompt: try_copy(tokens, "the prompt")?,
            max_tokens: settings.reply.max_tokens.unwrap_or(usize::MAX),
            priority: settings.reply.priority,
            when_full: self.when_full(settings, tokens, fitted.prompt.system_end),
            checkpoints: match self.engine.uses_checkpoints() {
                true => self.layout(settings)?.checkpoints(fitted),
                false => Vec::new(),
            },
            speculate: settings.reply.speculate,
        };
        let sampler = self.sampler(tokens, settings)?;
        let rules = self.rules(settings, sampler.seed())?;
        let steering = Steering::new(self.tokenizer()?, &fitted.prompt, sampler, rules)?;
        if let Some(turn) = &mut turn {
            turn.begin(&fitted.kept, &task)?;
        }
        // A file that could not be read is not written.
        let slot = slot.filter(|_| cache_error.is_none());
        let destination = slot.map(|(cache, key)| self.destination(cache, key, identity, messages));
        let mut responder = ChatResponder::new(self.engine.model(), steering, settings);
        responder.dropped_messages = dropped;
        responder.cache_error = cache_error;
        responder.destination = destination;
        responder.turn = turn;
        self.engine.submit_task(task, Box::new(responder))
    }

    fn key(
        &self,
        identity: &[u8; 32],
        prompt: &[Token],
        settings: &Settings,
    ) -> Result<Option<AnswerKey>> {
        let Some(fingerprint) = settings.fingerprint()? else {
            return Ok(None);
        };
        // The template decides how a reply is parsed, and the capacity where it is cut.
        let template = self.options.template.as_deref().unwrap_or_default();
        let prompt = try_collect(prompt.iter().map(|it| Ok(it.to_le_bytes())), "the prompt")?;
        Ok(Some(key_of(&[
            identity,
            &(self.engine.capacity() as u64).to_le_bytes(),
            template.as_bytes(),
            fingerprint.as_bytes(),
            prompt.as_flattened(),
        ])))
    }

    fn destination(
        &self,
        cache: &AnswerCache,
        key: AnswerKey,
        identity: [u8; 32],
        messages: &[Message],
    ) -> Destination {
        let model = self.engine.model();
        let name = model.metadata().optional::<&str>("general.name");
        Destination {
            cache: cache.clone(),
            key,
            engine: self.engine.clone(),
            identity,
            model: label(name.ok().flatten().unwrap_or(model.architecture())).into(),
            question: messages
                .last()
                .map(|last| label(&last.content).into())
                .unwrap_or_default(),
        }
    }

    fn sampler(&self, prompt: &[Token], settings: &Settings) -> Result<Sampler> {
        let tokenizer = self.tokenizer()?;
        let mut sampler = Sampler::new(&settings.sampler)?
            .with_tokenizer(tokenizer)?
            .with_choice(settings.choice);
        if settings.reply.ban_end {
            sampler = sampler.with_banned(tokenizer.end_tokens())?;
        }
        sampler.set_history(prompt)?;
        Ok(sampler)
    }

    fn rules(&self, settings: &Settings, seed: u64) -> Result<Rules> {
        let (reply, tools) = (&settings.reply, &settings.prompt.tools);
        ensure!(
            !tools.is_empty() || !settings.must_call(),
            InvalidArgument,
            "tool_choice asks for a call, but there are no tools"
        );
        let grammar = reply.grammar.as_ref();
        // A reply that does not depend on the seed has ids that do not either.
        let seed = if settings.sampler.is_random() {
            seed
        } else {
            0
        };
        Ok(Rules {
            tools: tools.try_clone()?,
            tool_choice: settings.tool_choice.try_clone()?,
            single_call: settings.single_call,
            response_format: grammar
                .map(|grammar| self.constraint(grammar))
                .transpose()?,
            reasoning_budget: reply.reasoning_budget,
            stop: reply.stop.clone(),
            call_id_seed: seed.wrapping_add(settings.choice.into()),
            special: reply.special,
            call_grammars: self.call_grammars.clone(),
        })
    }
}

fn for_each_choice(
    settings: &mut Settings,
    count: u32,
    start: &dyn Fn(&Settings) -> Result<Reply>,
) -> Result<Vec<Reply>> {
    let replies = (settings.choice..settings.choice + count).map(|choice| {
        settings.choice = choice;
        start(settings)
    });
    replies.collect()
}
