fn main() -> std::process::ExitCode {
    kt::main()
}
