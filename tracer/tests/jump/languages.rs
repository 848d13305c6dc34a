//! Writes one random program in C, C++ or Rust: markers amid branches, switches, loops, computed
//! jumps, cold parts, restartable sequences and exceptions.

use proptest::prelude::*;

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Marker,
    Mix(u8),
    Global,
    Call,
    Return,
    /// A tail call that is direct, through a pointer, or from a cold part.
    TailCall(u8),
    Throw,
    /// A marker right before a call.
    MarkedCall,
    /// A table that is indexed from 1, so that the code names an address before its start.
    BiasedTable,
    /// A marker right behind the commit of a restartable sequence.
    Rseq,
    /// A block that the compiler may move to a part of its own.
    Cold(Vec<Self>),
    /// Short cases that fall through, each with a marker or not, and some of them cold.
    DenseSwitch(Vec<u8>),
    If(u8, Vec<Self>),
    Loop(Vec<Self>),
    Switch(Vec<Vec<Self>>),
    /// A computed `goto` in C, by label or by the distance between labels.
    Goto(bool, Vec<Vec<Self>>),
    /// With a marker in a destructor, and one in the handler.
    Try(Vec<Self>),
}

pub(crate) fn functions() -> impl Strategy<Value = Vec<Vec<Statement>>> {
    use Statement::*;
    let simple = prop_oneof![
        12 => Just(Marker), 8 => any::<u8>().prop_map(Mix), 4 => Just(Global), 2 => Just(Call),
        2 => Just(Return), 2 => Just(Throw), 3 => Just(MarkedCall), 2 => Just(BiasedTable),
        2 => (0..3_u8).prop_map(TailCall),
    ];
    let direct = |block: BoxedStrategy<Vec<Statement>>| {
        prop_oneof![
            (0..8_u8, block.clone()).prop_map(|(bit, block)| If(bit, block)),
            block.clone().prop_map(Loop),
            block.clone().prop_map(Cold),
            block.prop_map(Try),
        ]
    };
    let block = |inner| prop::collection::vec(inner, 1..4).boxed();
    // Code moves only in functions with none of the statements that `any` adds.
    let plain = simple.clone().prop_recursive(2, 24, 4, move |inner| direct(block(inner)));
    let any = simple.prop_recursive(2, 24, 4, move |inner| {
        let blocks = prop::collection::vec(block(inner.clone()), 5..8);
        prop_oneof![
            3 => direct(block(inner)),
            1 => Just(Rseq),
            1 => prop::collection::vec(0..16_u8, 8..16).prop_map(DenseSwitch),
            1 => blocks.clone().prop_map(Switch),
            1 => (prop::bool::ANY, blocks).prop_map(|(by_distance, it)| Goto(by_distance, it)),
        ]
    });
    let some = |statement| prop::collection::vec(prop::collection::vec(statement, 2..6), 6);
    (some(plain.boxed()), some(any.boxed())).prop_map(|(plain, any)| [plain, any].concat())
}

/// Numbers markers and labels.
#[derive(Default)]
struct Writer(usize);

impl Writer {
    fn next(&mut self) -> usize {
        self.0 += 1;
        self.0
    }

    fn c(&mut self, block: &[Statement]) -> String {
        block.iter().map(|statement| self.c_statement(statement) + "\n").collect()
    }

    fn c_statement(&mut self, statement: &Statement) -> String {
        let id = self.next();
        match statement {
            Statement::Marker => format!("STAP_PROBE2(gen, s{id}, x, (short)y);"),
            Statement::Mix(n) => {
                [format!("x += {n};"), format!("y ^= x * {n};"), "x += y < x;".into()]
                    [usize::from(n % 3)]
                .clone()
            }
            Statement::Global => "y += global++;".to_owned(),
            Statement::Call => "x = opaque(x);".to_owned(),
            Statement::Return => "if (x % 7 == 0) return y;".to_owned(),
            Statement::TailCall(way) => {
                let call =
                    ["return opaque(y);", "return by_pointer(y);", "rare(); return opaque(y);"];
                format!("if (x % 11 == 0) {{ {} }}", call[usize::from(*way)])
            }
            Statement::Throw => "MAY_THROW(x);".to_owned(),
            Statement::MarkedCall => format!("STAP_PROBE2(gen, s{id}, x, y); y += opaque(y);"),
            Statement::BiasedTable => format!("WEIGH({id});"),
            Statement::Rseq => format!("RSEQ_ADD(commits); AFTER_COMMIT({id});"),
            Statement::Cold(block) => format!("if (x % 3 == 0) {{ rare(); {} }}", self.c(block)),
            Statement::DenseSwitch(cases) => {
                let case = |(at, bits): (usize, &u8)| {
                    let marker = format!("STAP_PROBE(gen, s{id}_{at});");
                    let parts = [&marker, "y = -y;", "rare();", "y ^= x; break;"];
                    let parts = (0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| parts[bit]);
                    format!("case {at}: {};\n", parts.collect::<String>())
                };
                let cases: String = cases.iter().enumerate().map(case).collect();
                format!("switch (x % 16) {{ {cases} }}")
            }
            Statement::If(bit, block) => format!(
                "if (__builtin_expect(x >> {bit} & 1, {})) {{ {} }}",
                bit % 2,
                self.c(block)
            ),
            Statement::Loop(block) => {
                format!("for (unsigned n = x % 3; n > 0; n--) {{ {} }}", self.c(block))
            }
            Statement::Switch(blocks) => {
                let cases = blocks.iter().enumerate();
                let cases: String = cases
                    .map(|(at, it)| {
                        format!("case {at}: {{ {} }} {}", self.c(it), ["", "break;"][at % 2])
                    })
                    .collect();
                format!("switch (x % 8) {{ {cases} }}")
            }
            Statement::Goto(by_distance, blocks) => {
                let labels = (0..blocks.len()).map(|at| format!("(char *)&&l{id}_{at}"));
                let first = format!("(char *)&&l{id}_0");
                let jump = match by_distance {
                    true => format!(
                        "JUMP_BY_DISTANCE({first}, {})",
                        labels.map(|it| format!("(int)({it} - {first}),")).collect::<String>()
                    ),
                    false => format!("JUMP_TO({})", labels.map(|it| it + ",").collect::<String>()),
                };
                let bodies: String = blocks
                    .iter()
                    .enumerate()
                    .map(|(at, it)| format!("LABEL(l{id}_{at}) {{ {} }}", self.c(it)))
                    .collect();
                format!("{{ {jump}; {bodies} }}")
            }
            Statement::Try(block) => {
                format!("TRY({id}) {} MAY_THROW(y); CATCH({id})", self.c(block))
            }
        }
    }

    fn rust(&mut self, block: &[Statement]) -> String {
        block.iter().map(|statement| self.rust_statement(statement) + "\n").collect()
    }

    fn rust_statement(&mut self, statement: &Statement) -> String {
        let id = self.next();
        match statement {
            Statement::Marker | Statement::Rseq => format!("marker!(s{id}, x);"),
            Statement::MarkedCall => format!("marker!(s{id}, x); y ^= opaque(y);"),
            Statement::BiasedTable => format!("y ^= [3, 1, 4, {id}][(x % 4) as usize];"),
            Statement::Cold(block) => format!("if x % 3 == 0 {{ rare(); {} }}", self.rust(block)),
            Statement::DenseSwitch(cases) => {
                let arm = |(at, bits): (usize, &u8)| {
                    format!("{at} => {{ marker!(s{id}_{at}, x); y ^= {bits}; }}")
                };
                let arms: String = cases.iter().enumerate().map(arm).collect();
                format!("match x % 16 {{ {arms} _ => {{}} }}")
            }
            Statement::Mix(n) => format!("x = x.wrapping_add(y ^ {n}); y = y.rotate_left(3);"),
            Statement::Global => "y ^= GLOBAL.fetch_add(1, Relaxed);".to_owned(),
            Statement::Call => "x = opaque(x);".to_owned(),
            Statement::TailCall(_) => "if x % 11 == 0 { return opaque(y); }".to_owned(),
            Statement::Return => "if x % 7 == 0 { return y; }".to_owned(),
            Statement::Throw => "may_panic(x);".to_owned(),
            Statement::If(bit, block) => {
                format!("if x >> {bit} & 1 == 1 {{ {} }}", self.rust(block))
            }
            Statement::Loop(block) => format!("for _ in 0..x % 3 {{ {} }}", self.rust(block)),
            Statement::Switch(blocks) | Statement::Goto(_, blocks) => {
                let arms: String = blocks
                    .iter()
                    .enumerate()
                    .map(|(at, it)| format!("{at} => {{ {} }}", self.rust(it)))
                    .collect();
                format!("match x % 8 {{ {arms} _ => {{}} }}")
            }
            Statement::Try(block) => {
                format!("{{ let _guard = Guard(x); {} may_panic(y); }}", self.rust(block))
            }
        }
    }
}

/// It is C++ as well. `fixtures/c/jump/driver.h` has the macros and `main`.
pub(crate) fn c_program(functions: &[Vec<Statement>]) -> String {
    let mut writer = Writer::default();
    let function = |(at, body): (usize, &Vec<Statement>)| {
        format!(
            "static unsigned generated{at}(unsigned x, unsigned y) {{ {} return x ^ y; }}\n",
            writer.c(body)
        )
    };
    let bodies: String = functions.iter().enumerate().map(function).collect();
    let names: String = (0..functions.len()).map(|at| format!("generated{at}, ")).collect();
    format!("#include \"driver.h\"\n{bodies}function *functions[] = {{{names} 0}};\n")
}

pub(crate) fn rust_program(functions: &[Vec<Statement>]) -> String {
    let mut writer = Writer::default();
    let function =
        |body: &Vec<Statement>| format!("|mut x, mut y| {{ {} x ^ y }},\n", writer.rust(body));
    let functions: String = functions.iter().map(function).collect();
    let driver = include_str!("../../../fixtures/c/jump/driver.rs");
    format!("{driver}\nstatic FUNCTIONS: &[fn(u64, u64) -> u64] = &[{functions}];\n")
}
