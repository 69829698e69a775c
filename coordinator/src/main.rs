//! The guest program.

fn main() -> std::process::ExitCode {
    skep_coordinator::main()
}
