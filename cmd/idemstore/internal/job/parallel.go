package job

import (
	"iter"
	"sync"
)

// sharedWriters is how many writes are made at once. Those that overlap share a commit.
const sharedWriters = 512

// WriteTogether calls write for each value, from so many goroutines that a commit serves hundreds.
func WriteTogether[T any](values iter.Seq[T], write func(T)) {
	inParallel(sharedWriters, values, write)
}

// inParallel hands the values to up to n goroutines, in order, and waits for them.
func inParallel[T any](n int, values iter.Seq[T], do func(T)) {
	queue := make(chan T)
	var workers sync.WaitGroup
	started := 0
	for value := range values {
		if started < n {
			started++
			workers.Go(func() {
				for value := range queue {
					do(value)
				}
			})
		}
		queue <- value
	}
	close(queue)
	workers.Wait()
}
