package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"
)

// usage is what this process, and a store's server if it has one, have used so far.
type usage struct {
	written uint64 // bytes of page cache dirtied
	device  uint64 // bytes that the store's disk has taken, from any process
	ticks   uint   // of the processor, 10 ms each
}

func (s *subject) usage() (u usage, err error) {
	pids := []int{os.Getpid()}
	if server, ok := s.store.(server); ok {
		pids = append(pids, server.pid())
	}
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			return u, fmt.Errorf("measuring needs Linux's /proc: %w", err)
		}
		io, err := proc.IO()
		if err != nil {
			return u, err
		}
		stat, err := proc.Stat()
		if err != nil {
			return u, err
		}
		u.written += io.WriteBytes
		u.ticks += stat.UTime + stat.STime
	}
	u.device, err = deviceWritten(s.dir)
	return u, err
}

func (u usage) idleSince(before usage) bool {
	return u.written == before.written && u.ticks <= before.ticks+1
}

// awaitIdle returns once no other thread of this process is running or waiting for
// the disk. A goroutine that changes threads can slip past one look, so it takes three.
func awaitIdle() error {
	start := time.Now()
	for idleLooks := 0; idleLooks < 3; {
		working, err := workingThreads()
		switch {
		case err != nil:
			return err
		case working <= 1:
			idleLooks++
		case time.Since(start) > 2*time.Minute:
			return errors.New("the store is still working two minutes after its turn")
		default:
			idleLooks = 0
			time.Sleep(500 * time.Microsecond)
		}
	}
	return nil
}

func workingThreads() (working int, err error) {
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		stat, err := thread.Stat() // fails if the thread has just ended
		if err == nil && (stat.State == "R" || stat.State == "D") {
			working++
		}
	}
	return working, err
}
