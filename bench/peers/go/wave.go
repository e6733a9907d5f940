package main

import (
	"runtime"
	"sync"
	"time"
)

// Returns 1 if both ends of the buffer survived the yield. As a call that is not inlined, it makes
// its caller keep the whole buffer on the stack, where Go has written zeros to every byte.
//
//go:noinline
func hold(buffer []byte) int {
	last := len(buffer) - 1
	buffer[0], buffer[last] = 1, 1
	runtime.Gosched()
	return int(buffer[0] & buffer[last])
}

func holdShallow() int {
	var buffer [1024]byte
	return hold(buffer[:])
}

func holdDeep() int {
	var buffer [16 * 1024]byte
	return hold(buffer[:])
}

func waves(job job, holdBuffer func() int) {
	runs := make([]int, job.size)
	var group sync.WaitGroup
	runWave := func() {
		group.Add(len(runs))
		for i := range runs {
			go func() {
				runs[i] += holdBuffer()
				group.Done()
			}()
		}
		group.Wait()
	}
	runWave() // Fills the pools.

	count := max(1, job.operations/job.size)
	start := time.Now()
	for range count {
		runWave()
	}
	printTime(time.Since(start), count*job.size)
	for _, ran := range runs {
		require(ran == count+1, "a goroutine did not run or lost its data")
	}
}
