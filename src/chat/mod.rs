//! Messages in, events out: conversations, requests in JSON, and the answer cache.

pub(crate) mod answers;
mod compiled;
mod completion;
mod conversation;
mod history;
mod layout;
mod options;
mod request;
mod responder;
mod saved;
mod steering;
mod turn;

pub use answers::{AnswerCache, AnswerCacheOptions, CacheUsage, CachedAnswer};
pub use completion::Chat;
pub use conversation::Conversation;
pub use options::{CacheUse, ChatOptions, ContextPolicy, ReplyOptions};
pub use saved::Restored;
