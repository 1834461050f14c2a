//! The flags that decide whether a launch works, looked up as argparse would find them.

use std::str::FromStr;

use super::{Argument, Command, Entry};

pub const DEFAULT_METHOD: &str = "AMXINT4";
pub const DEFAULT_POOLS: u32 = 2;

/// A flag's usual name, then its aliases and former names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag(&'static [&'static str]);

macro_rules! flags {
    ($($flag:ident: $($name:literal)+,)+) => {
        $(pub const $flag: Flag = Flag(&[$($name),+]);)+
        const ALL: &[Flag] = &[$($flag),+];
    };
}

flags! {
    MODEL: "--model-path" "--model" "--input-path" "-i",
    WEIGHT_PATH: "--kt-weight-path" "--kt-amx-weight-path" "--gguf-path",
    METHOD: "--kt-method" "--kt-amx-method",
    THREADS: "--kt-cpuinfer" "--cpu-infer",
    POOLS: "--kt-threadpool-count" "--threadpool-count",
    INPUT_TYPE: "--input-type",
    OUTPUT_TYPE: "--quant-method",
    NUMA_NODES: "--kt-numa-nodes",
    GPU_EXPERTS: "--kt-num-gpu-experts",
    GPU_EXPERTS_RATIO: "--kt-gpu-experts-ratio",
    DEFERRED_EXPERTS: "--kt-max-deferred-experts-per-token",
    PREFILL_THRESHOLD: "--kt-gpu-prefill-token-threshold",
    DYNAMIC_UPDATE: "--kt-enable-dynamic-expert-update",
    EXPERT_LORA: "--kt-expert-lora-path" "--kt-lora-path",
    TENSOR_PARALLEL: "--tensor-parallel-size" "--tp-size" "--tp",
    EXPERT_PARALLEL: "--expert-parallel-size" "--ep-size" "--ep",
    PIPELINE_PARALLEL: "--pipeline-parallel-size" "--pp-size",
    DATA_PARALLEL: "--data-parallel-size" "--dp-size" "--dp",
    DP_ATTENTION: "--enable-dp-attention",
    MACHINES: "--nnodes",
    FIRST_GPU: "--base-gpu-id",
    MEM_FRACTION: "--mem-fraction-static",
    MAX_TOKENS: "--max-total-tokens",
    CONTEXT_LENGTH: "--context-length",
    PREFILL_CHUNK: "--chunked-prefill-size",
    KV_DTYPE: "--kv-cache-dtype",
    QUANTIZATION: "--quantization",
    ATTENTION_BACKEND: "--attention-backend",
    CPU_OFFLOAD: "--cpu-offload-gb",
    LOAD_FORMAT: "--load-format",
    MULTIMODAL: "--enable-multimodal",
    TRUST_REMOTE_CODE: "--trust-remote-code",
    NO_FUSION: "--disable-shared-experts-fusion",
    TOKENIZER: "--tokenizer-path",
    EXPERT_LOCATION: "--init-expert-location",
    NO_RADIX_CACHE: "--disable-radix-cache",
    HOST: "--host",
    PORT: "--port",
    CONFIG: "--config",
    BACKEND_TYPE: "--backend-type",
    OPTIMIZE_RULES: "--optimize-config-path" "--optimize-rule-path",
}

/// What a command says of one flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting<T> {
    Absent,
    /// The flag is there, but its value is missing, malformed or only known by running something.
    Unknown,
    Given(T),
}

impl<T> Setting<T> {
    pub fn given(self) -> Option<T> {
        match self {
            Self::Given(value) => Some(value),
            Self::Absent | Self::Unknown => None,
        }
    }

    /// The value in force, unless it is not known.
    pub fn or(self, default: T) -> Option<T> {
        match self {
            Self::Absent => Some(default),
            setting => setting.given(),
        }
    }
}

impl Flag {
    pub fn name(self) -> &'static str {
        self.0[0]
    }

    pub fn names(self) -> &'static [&'static str] {
        self.0
    }

    /// The flag that a typed name means: by an exact name, else as the only one that it abbreviates.
    pub fn typed_as(typed: &str) -> Option<Self> {
        let is_exact = |name: &&str| name.len() == typed.len() && abbreviates(typed, name);
        let exact = ALL.iter().find(|flag| flag.0.iter().any(is_exact));
        let mut abbreviated = ALL.iter().filter(|flag| flag.may_be(typed));
        exact.or_else(|| abbreviated.next().filter(|_| abbreviated.next().is_none())).copied()
    }

    fn may_be(self, typed: &str) -> bool {
        self.0.iter().any(|name| abbreviates(typed, name))
    }

    fn is(self, argument: &Argument) -> bool {
        self.may_be(&argument.flag) && Self::typed_as(&argument.flag) == Some(self)
    }

    /// The last occurrence, which is the one that counts.
    pub fn find(self, command: &Command) -> Option<&Argument> {
        command.from_config.iter().chain(&command.arguments).rfind(|argument| self.is(argument))
    }

    pub fn is_in(self, command: &Command) -> bool {
        self.find(command).is_some()
    }

    pub fn text(self, command: &Command) -> Setting<&str> {
        let Some(argument) = self.find(command) else { return Setting::Absent };
        let known = argument.values.first().filter(|value| !command.unexpanded.contains(*value));
        known.map_or(Setting::Unknown, |value| Setting::Given(value))
    }

    pub fn number<T: FromStr>(self, command: &Command) -> Setting<T> {
        match self.text(command) {
            Setting::Absent => Setting::Absent,
            Setting::Unknown => Setting::Unknown,
            Setting::Given(text) => text.parse().map_or(Setting::Unknown, Setting::Given),
        }
    }

    pub fn numbers<T: FromStr>(self, command: &Command) -> Setting<Vec<T>> {
        let Some(argument) = self.find(command) else { return Setting::Absent };
        let parsed: Result<_, _> = argument.values.iter().map(|value| value.parse()).collect();
        parsed.map_or(Setting::Unknown, Setting::Given)
    }

    /// The name that the command uses for this flag, or should use.
    pub fn spelling(self, command: &Command) -> String {
        match (self.find(command), command.entry, self) {
            (Some(argument), ..) => argument.flag.clone(),
            (None, Entry::Sglang, _) | (None, _, PORT) => self.name().to_owned(),
            (None, Entry::Converter, _) => self.name().replace("--kt-", "--"),
            (None, _, MODEL) => "--model_path".to_owned(),
            (None, ..) => format!("--{}", self.0[self.0.len() - 1][2..].replace('-', "_")),
        }
    }

    /// Gives the flag these values where it stands, or adds it.
    pub fn set(self, command: &mut Command, values: Vec<String>) {
        let flag = self.spelling(command);
        match command.arguments.iter_mut().rfind(|argument| self.is(argument)) {
            Some(argument) => argument.values = values,
            None => command.arguments.push(Argument { flag, values }),
        }
    }

    pub fn remove(self, command: &mut Command) {
        command.arguments.retain(|argument| !self.is(argument));
    }
}

/// An underscore counts as a hyphen, since the old stack's flags are written with them.
fn abbreviates(typed: &str, name: &str) -> bool {
    let mut pairs = typed.bytes().zip(name.bytes());
    typed.len() <= name.len() && pairs.all(|(a, b)| a == b || (a, b) == (b'_', b'-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(flags: &str) -> Command {
        Command::from_words(&[format!("sglang serve {flags}")], &|_| None).unwrap()
    }

    #[test]
    fn finds_aliases_abbreviations_and_the_last_of_several() {
        let command =
            command("--model m --tp 2 --tensor-par=4 --kt-amx-weight-pat w --kt-thread x --kt 1");
        assert_eq!(MODEL.text(&command), Setting::Given("m"));
        assert_eq!(WEIGHT_PATH.text(&command), Setting::Given("w"));
        assert_eq!(TENSOR_PARALLEL.number(&command), Setting::Given(4));
        assert_eq!(POOLS.number(&command).or(DEFAULT_POOLS), None);
        assert_eq!(METHOD.text(&command).or(DEFAULT_METHOD), Some("AMXINT4"));
    }

    #[test]
    fn edits_keep_the_users_spelling_and_order() {
        let mut command = command("--tp 2 --ep 2 --port 1");
        TENSOR_PARALLEL.set(&mut command, vec!["1".into()]);
        EXPERT_PARALLEL.remove(&mut command);
        NO_FUSION.set(&mut command, Vec::new());
        assert_eq!(
            command.argv()[2..].join(" "),
            "--tp 1 --port 1 --disable-shared-experts-fusion"
        );
    }
}
