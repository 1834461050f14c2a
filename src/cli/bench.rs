#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args) -> anyhow::Result<crate::report::Status> {
    anyhow::bail!("not yet written")
}
