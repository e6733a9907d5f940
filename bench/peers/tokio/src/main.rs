//! Tokio as a peer program. Each piece of work mirrors its driver in bench/workloads.

mod echo;
mod spawn;
mod wait;
mod wave;
mod yielding;

use std::future::Future;
use std::time::Duration;
use tokio::runtime::Builder;

fn print_time(total: Duration, operations: usize) {
    let each = total.as_nanos() as f64 / operations as f64;
    println!("ns_per_operation {each}");
}

/// One worker gets the cheaper current-thread runtime.
fn runtime_with(workers: usize) -> Builder {
    if workers == 1 {
        return Builder::new_current_thread();
    }
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(workers);
    builder
}

/// Runs the work as a task, since the future of `block_on` has no run queue of its own.
fn run(builder: &mut Builder, work: impl Future<Output = ()> + Send + 'static) {
    let runtime = builder.build().unwrap();
    runtime.block_on(runtime.spawn(work)).unwrap();
}

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if words == ["list"] {
        println!("tokio 1 yield yield-mixed channel timer sleep");
        println!("tokio any spawn wave wave-deep skynet channel-across echo uneven heavy");
        return;
    }
    assert!(
        words.len() == 5,
        "a job is CONTENDER WORK WORKERS SIZE OPERATIONS"
    );
    let [workers, size, operations] = [2, 3, 4].map(|i| words[i].parse::<usize>().unwrap());

    // Each work gets only the drivers that it needs.
    let builder = &mut runtime_with(workers);
    match words[1].as_str() {
        "yield" => run(builder, yielding::plain(size, operations)),
        "yield-mixed" => run(builder, yielding::mixed(size, operations)),
        "spawn" => run(builder, spawn::batches(operations)),
        "wave" => run(builder, wave::waves::<1024>(size, operations)),
        "wave-deep" => run(builder, wave::waves::<16384>(size, operations)),
        "skynet" => run(builder, spawn::skynet(operations)),
        "channel" => run(builder, wait::channel(operations)),
        "channel-across" => wait::channel_across(operations),
        "timer" => run(builder.enable_time(), wait::timer(size, operations)),
        "sleep" => run(builder.enable_time(), wait::short_sleeps(operations)),
        "echo" => run(builder.enable_io(), echo::serve(Duration::ZERO)),
        "uneven" => run(builder.enable_io(), echo::serve(Duration::from_millis(1))),
        "heavy" => run(builder.enable_io(), echo::serve(Duration::from_millis(50))),
        work => panic!("Tokio has no work named {work}"),
    }
}
