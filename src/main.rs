fn main() -> std::process::ExitCode {
    crawlgate::main()
}
