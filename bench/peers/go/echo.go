package main

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"time"
)

// A heavy request computes for heavyWork before its reply.
//
// The thread that polled the network runs the goroutine that it found ready, and no other polls
// until the monitor does, 10 ms later. With gosched, the goroutine first wakes another thread.
func echoAll(connection net.Conn, heavyWork time.Duration, gosched bool) {
	defer connection.Close()
	buffer := make([]byte, 1024)
	for {
		size, err := connection.Read(buffer)
		if err != nil {
			return
		}
		if heavyWork > 0 && size >= 8 && buffer[7] == 0xff {
			if gosched {
				runtime.Gosched()
			}
			for start := time.Now(); time.Since(start) < heavyWork; {
			}
		}
		must(connection.Write(buffer[:size]))
	}
}

func serve(heavyWork time.Duration, gosched bool) {
	// Go would otherwise listen with Multipath TCP, which no other contender pays for.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener := must(config.Listen(context.Background(), "tcp", "127.0.0.1:0"))
	fmt.Println("listening on", listener.Addr().(*net.TCPAddr).Port)
	for {
		go echoAll(must(listener.Accept()), heavyWork, gosched)
	}
}
