// Go as a peer program. Each piece of work mirrors its driver in bench/workloads.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"time"
)

type job struct {
	contender                 string
	workers, size, operations int
}

var works = map[string]func(job){
	"yield":       yieldPlain,
	"yield-mixed": yieldMixed,
	"spawn":       spawn,
	"wave":        func(job job) { waves(job, holdShallow) },
	"wave-deep":   func(job job) { waves(job, holdDeep) },
	"skynet":      skynet,
	"channel":     channel,
	"timer":       timer,
	"sleep":       sleep,
	"echo":        func(job) { serve(0, false) },
	"uneven":      func(job) { serve(time.Millisecond, false) },
	"heavy":       func(job job) { serve(50*time.Millisecond, job.contender == "go-gosched") },
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func require(condition bool, otherwise string) {
	if !condition {
		log.Fatal(otherwise)
	}
}

func printTime(total time.Duration, operations int) {
	fmt.Println("ns_per_operation", float64(total)/float64(operations))
}

func main() {
	words := os.Args[1:]
	if len(words) == 1 && words[0] == "list" {
		for work := range works {
			fmt.Println("go any", work)
		}
		fmt.Println("go-gosched any heavy")
		return
	}
	require(len(words) == 5, "a job is CONTENDER WORK WORKERS SIZE OPERATIONS")
	work, known := works[words[1]]
	require(known, "Go has no work named "+words[1])
	number := func(i int) int { return must(strconv.Atoi(words[i])) }
	job := job{contender: words[0], workers: number(2), size: number(3), operations: number(4)}
	runtime.GOMAXPROCS(job.workers)
	work(job)
}
