use std::time::Instant;
use tokio::task::{yield_now, JoinHandle};

/// Returns 1 if both ends of the buffer survived the yield.
async fn hold_buffer<const BYTES: usize>() -> usize {
    let mut buffer = [1u8; BYTES];
    // SAFETY: The assembly is empty. It only keeps every byte from being elided.
    unsafe { std::arch::asm!("/* {} */", in(reg) buffer.as_mut_ptr(), options(nostack)) };
    yield_now().await;
    usize::from(buffer[0] & buffer[BYTES - 1])
}

async fn run_wave<const BYTES: usize>(wave: &mut Vec<JoinHandle<usize>>, tasks: usize) {
    wave.extend((0..tasks).map(|_| tokio::spawn(hold_buffer::<BYTES>())));
    let mut runs = 0;
    for task in wave.drain(..) {
        runs += task.await.unwrap();
    }
    assert_eq!(runs, tasks);
}

pub async fn waves<const BYTES: usize>(tasks: usize, operations: usize) {
    let mut wave = Vec::new();
    run_wave::<BYTES>(&mut wave, tasks).await; // Warms the allocator.
    let count = (operations / tasks).max(1);
    let start = Instant::now();
    for _ in 0..count {
        run_wave::<BYTES>(&mut wave, tasks).await;
    }
    crate::print_time(start.elapsed(), count * tasks);
}
