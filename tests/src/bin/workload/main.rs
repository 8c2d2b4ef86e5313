//! Makes the kernel do a known thing a known number of times. `tests/README.md` lists the workloads.

mod conntrack;
mod coroutines;
mod mix;

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail};
use probebox_tests::IDLE_CALLS;
use rustix::process::getsid;
use rustix::thread::{CpuSet, gettid, sched_setaffinity};

fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    run(&args.iter().map(String::as_str).collect::<Vec<_>>())
}

fn run(args: &[&str]) -> Result<()> {
    match *args {
        ["on-cue", ref rest @ ..] => {
            io::stdin().read_to_end(&mut Vec::new())?;
            run(rest)
        }
        ["forever", ref rest @ ..] => loop {
            run(rest)?;
        },
        ["timed", file, ref rest @ ..] => {
            let start = Instant::now();
            run(rest)?;
            Ok(fs::write(file, start.elapsed().as_secs_f64().to_string())?)
        }
        ["idle", name, n] => {
            let known = IDLE_CALLS.iter().find(|(known, _)| *known == name);
            let &(_, number) = known.context("no such call")?;
            repeat(n, |_| {
                // SAFETY: none of these calls takes a pointer.
                unsafe { libc::syscall(number, 0, 0) };
                Ok(())
            })
        }
        ["getsids", n] => repeat(n, |_| Ok(getsid(None).map(drop)?)),
        ["allocations", n, size] => allocations(n.parse()?, size.parse()?),
        ["reads", n, size] => run(&["reads", n, size, "/dev/zero"]),
        ["reads", n, size, path] => {
            let (file, mut buffer) = (File::open(path)?, vec![0; size.parse()?]);
            repeat(n, |_| Ok(file.read_at(&mut buffer, 0).map(drop)?))
        }
        ["opens", n, path] => repeat(n, |_| {
            // A failure is as good as a success: tests look at the error too.
            let _ = File::open(path);
            Ok(())
        }),
        ["call", action, n] => Ok(fs::write("/proc/pbtest", format!("{action} {n}"))?),
        ["sleepers", n, milliseconds] => sleepers(n.parse()?, milliseconds.parse()?),
        ["migrations", n] => {
            pin(1)?;
            repeat(n, |round| pin(round % 2))
        }
        ["syns", n] => conntrack::invalid_syns(n.parse()?),
        ["connections", n] => conntrack::connections(n.parse()?),
        ["tees", n] => n.parse().map(mix::tees).map_err(Into::into),
        ["forks", n] => repeat(n, |_| mix::fork(None, || mix::tees(1))),
        ["thread-exec", ref rest @ ..] => mix::thread_exec(rest),
        ["mix", seed, inside, outside] => {
            mix::mix(seed.parse()?, inside.as_ref(), outside.as_ref())
        }
        ["coroutines"] => {
            coroutines::run();
            Ok(())
        }
        ["traffic"] => conntrack::traffic(),
        _ => bail!("no such workload: {args:?}"),
    }
}

fn repeat(times: &str, action: impl FnMut(usize) -> Result<()>) -> Result<()> {
    (0..times.parse()?).try_for_each(action)
}

#[inline(never)]
fn allocations(times: usize, size: usize) -> Result<()> {
    println!("{}", (0..times).map(|_| allocate(size)).sum::<usize>());
    Ok(())
}

#[inline(never)]
fn allocate(size: usize) -> usize {
    black_box(Vec::<u8>::with_capacity(size)).capacity()
}

fn sleepers(threads: usize, milliseconds: u64) -> Result<()> {
    let all_started = Barrier::new(threads);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                all_started.wait();
                thread::sleep(Duration::from_millis(milliseconds));
            });
        }
    });
    Ok(())
}

/// Returns on that CPU.
fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(Some(gettid()), &only)?)
}
