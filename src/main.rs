fn main() -> std::process::ExitCode {
    workfs::cli::main()
}
