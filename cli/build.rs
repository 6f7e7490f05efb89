//! Builds what the command carries inside it on Linux. Elsewhere it only reads files, and carries nothing.

#[cfg(target_os = "linux")]
#[path = "build/embed.rs"]
mod embed;
#[cfg(target_os = "linux")]
#[path = "build/lock.rs"]
mod lock;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    #[cfg(target_os = "linux")]
    return embed::all();
    #[cfg(not(target_os = "linux"))]
    Err("the command for Linux must be built on Linux".into())
}
