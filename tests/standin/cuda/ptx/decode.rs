//! Turns one statement into an instruction. Each function gives `None` for what it does not know.

use std::collections::{HashMap, HashSet};

use super::arithmetic;
use super::matrix::Element;
use super::numbers::Integer;
use super::program::{Address, Instruction, Operation, Preset, Register, Space, Transfer};

/// The names of one kernel.
#[derive(Default)]
pub struct Decoder<'a> {
    /// Register names, and the prefixes of numbered ones.
    declared: HashSet<&'a str>,
    labels: HashMap<&'a str, usize>,
    symbols: HashMap<&'a str, usize>,
    named: HashMap<&'a str, Register>,
    presets: HashMap<Preset, Register>,
}

impl<'a> Decoder<'a> {
    /// Declares `name`, or with `name<count>` the names that add a number to it.
    pub fn declare_registers(&mut self, name: &'a str) {
        self.declared.extend(name.split('<').next().filter(|name| !name.is_empty()));
    }

    pub fn define_label(&mut self, name: &'a str, position: usize) {
        self.labels.insert(name, position);
    }

    pub fn define_symbol(&mut self, name: &'a str, address: usize) {
        self.symbols.insert(name, address);
    }

    /// How many registers the decoded instructions use, and those that need a starting value.
    pub fn finish(self) -> (usize, Vec<(Register, Preset)>) {
        let count = self.count();
        let presets = self.presets.into_iter().map(|(preset, register)| (register, preset));
        (count, presets.collect())
    }

    pub fn decode(&mut self, line: usize, text: &'a str) -> Option<Instruction> {
        let (guard, statement) = match text.strip_prefix('@') {
            Some(guarded) => {
                let (predicate, statement) = first_word(guarded);
                let register = self.operand(predicate.trim_start_matches('!'))?;
                (Some((register, !predicate.starts_with('!'))), statement)
            }
            None => (None, text),
        };
        let (opcode, operands) = first_word(statement);
        let opcode: Vec<_> = opcode.split('.').collect();
        Some(Instruction {
            guard,
            operation: self.operation(&opcode, &split_operands(operands))?,
            line,
            text: text.split_whitespace().collect::<Vec<_>>().join(" "),
        })
    }

    fn operation(&mut self, opcode: &[&str], operands: &[&'a str]) -> Option<Operation> {
        Some(match (opcode, operands) {
            (["ret" | "exit"], []) => Operation::Exit,
            (["bra"] | ["bra", "uni"], [label]) => Operation::Branch(*self.labels.get(label)?),
            (["bar", "sync"], ["0"]) => Operation::Barrier,
            (["ld", "global", "nc", form @ ..], [to, from]) => {
                Operation::Load(self.transfer("global", form, from, to)?)
            }
            (["ld", space, form @ ..], [to, from]) => {
                Operation::Load(self.transfer(space, form, from, to)?)
            }
            (["st", space @ ("global" | "shared"), form @ ..], [to, from]) => {
                Operation::Store(self.transfer(space, form, to, from)?)
            }
            (["cp", "async", form @ ..], _) => self.copy(form, operands)?,
            (["shfl", "sync", mode @ ("bfly" | "idx"), "b32"], _) => {
                self.shuffle(*mode == "bfly", operands)?
            }
            (["ldmatrix", "sync", "aligned", "m8n8", form @ .., "shared", "b16"], [to, from]) => {
                let ([count] | [count, "trans"]) = form else {
                    return None;
                };
                let to = self.vector(to).filter(|to| *count == format!("x{}", to.len()))?;
                Operation::LoadMatrices {
                    to,
                    address: self.address(from)?,
                    transposed: form.len() == 2,
                }
            }
            (["mma", "sync", "aligned", form @ ..], [d, a, b, c]) => Operation::MultiplyMatrices {
                element: match form {
                    ["m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"] => Element::Bf16,
                    ["m16n8k32", "row", "col", "f32", "e4m3", "e4m3", "f32"] => Element::E4m3,
                    _ => return None,
                },
                d: self.array(d)?,
                a: self.array(a)?,
                b: self.array(b)?,
                c: self.array(c)?,
            },
            (["mov", kind], [to, from]) if to.starts_with('{') => Operation::Split {
                to: self.array(to)?,
                from: self.operand(from)?,
                half_bits: Integer::parse(kind)?.bits / 2,
            },
            (["mov", kind], [to, from]) if from.starts_with('{') => {
                let half = Integer { bits: Integer::parse(kind)?.bits / 2, signed: false };
                let [low, high] = self.array(from)?;
                Operation::Compute {
                    to: self.operand(to)?,
                    from: [low, high, low, high],
                    function: arithmetic::lanewise(move |[low, high, ..]| {
                        half.read(low) | high << half.bits
                    }),
                }
            }
            (_, [to, given @ ..]) => {
                let mut from = [self.preset(Preset::Constant(0)); 4];
                for (index, operand) in given.iter().enumerate() {
                    *from.get_mut(index)? = self.operand(operand)?;
                }
                Operation::Compute {
                    to: self.operand(to)?,
                    from,
                    function: arithmetic::function(opcode)?,
                }
            }
            _ => return None,
        })
    }

    fn transfer(
        &mut self,
        space: &str,
        form: &[&str],
        address: &'a str,
        registers: &'a str,
    ) -> Option<Transfer> {
        let (count, element) = match form {
            [element] => (1, element),
            ["v2", element] => (2, element),
            ["v4", element] => (4, element),
            _ => return None,
        };
        Some(Transfer {
            space: match space {
                "param" => Space::Parameter,
                "global" => Space::Global,
                "shared" => Space::Shared,
                _ => return None,
            },
            address: self.address(address)?,
            element: Integer::parse_opaque(element).filter(|kind| kind.bytes() * count <= 16)?,
            registers: self.vector(registers).filter(|list| list.len() == count)?,
        })
    }

    fn copy(&mut self, form: &[&str], operands: &[&'a str]) -> Option<Operation> {
        Some(match (form, operands) {
            (["commit_group"], []) => Operation::CommitCopies,
            (["wait_all"], []) => Operation::AwaitAllCopies,
            (["wait_group"], [left]) => Operation::AwaitCopies(number(left)? as usize),
            (["cg", "shared", "global"], [to, from, bytes, present]) => Operation::StartCopy {
                to: self.address(to)?,
                from: self.address(from)?,
                bytes: number(bytes)? as usize,
                present: self.operand(present)?,
            },
            _ => return None,
        })
    }

    /// Compilers pass the clamp and the mask in registers, so the warp checks them.
    fn shuffle(&mut self, butterfly: bool, operands: &[&'a str]) -> Option<Operation> {
        let [to, from, selector, clamp, members] = operands else {
            return None;
        };
        let (to, in_range) = match to.split_once('|') {
            Some((to, in_range)) => (to, Some(self.operand(in_range)?)),
            None => (*to, None),
        };
        Some(Operation::Shuffle {
            to: self.operand(to)?,
            in_range,
            from: self.operand(from)?,
            selector: self.operand(selector)?,
            butterfly,
            extent: [self.operand(clamp)?, self.operand(members)?],
        })
    }

    fn address(&mut self, text: &'a str) -> Option<Address> {
        let inside = text.strip_prefix('[')?.strip_suffix(']')?;
        let (base, offset) = inside.split_once('+').unwrap_or((inside, "0"));
        Some(Address { base: self.operand(base.trim())?, offset: number(offset.trim())? })
    }

    fn vector(&mut self, text: &'a str) -> Option<Vec<Register>> {
        let items = text.trim_matches(['{', '}']).split(',');
        items.map(|item| self.operand(item.trim())).collect()
    }

    fn array<const N: usize>(&mut self, text: &'a str) -> Option<[Register; N]> {
        self.vector(text)?.try_into().ok()
    }

    fn operand(&mut self, text: &'a str) -> Option<Register> {
        let prefix = text.trim_end_matches(|c: char| c.is_ascii_digit());
        if text == "_" || self.declared.contains(text) || self.declared.contains(prefix) {
            let next = self.count();
            return Some(*self.named.entry(text).or_insert(next));
        }
        let symbol = self.symbols.get(text).map(|&address| address as u64);
        let constant = symbol.or_else(|| number(text)).map(Preset::Constant);
        Some(self.preset(constant.or_else(|| special_register(text))?))
    }

    fn preset(&mut self, preset: Preset) -> Register {
        let next = self.count();
        *self.presets.entry(preset).or_insert(next)
    }

    fn count(&self) -> usize {
        self.named.len() + self.presets.len()
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

/// Splits at the commas that are not within braces.
fn split_operands(text: &str) -> Vec<&str> {
    let mut within_braces = false;
    let is_separator = |c: char| {
        within_braces = c == '{' || (within_braces && c != '}');
        c == ',' && !within_braces
    };
    text.split_terminator(is_separator).map(str::trim).collect()
}

/// An integer, or the bits of a float written as `0f3F800000`.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0f")) {
        Some(digits) => u64::from_str_radix(digits.trim_end_matches('U'), 16).ok(),
        None => text.parse::<i128>().ok().map(|value| value as u64),
    }
}

fn special_register(text: &str) -> Option<Preset> {
    let (name, axis) = text.split_once('.')?;
    let axis = ["x", "y", "z"].iter().position(|known| *known == axis)?;
    match name {
        "%tid" => Some(Preset::ThreadIndex(axis)),
        "%ntid" => Some(Preset::BlockSize(axis)),
        "%ctaid" => Some(Preset::BlockIndex(axis)),
        "%nctaid" => Some(Preset::GridSize(axis)),
        _ => None,
    }
}
