// Package rounds schedules the tasks of a batch. It decides when each is claimed,
// done and ended, and leaves to a [Job] what that means.
//
// The caller's goroutine reads the input, workers do the tasks, and one coordinator
// does all the writing: in rounds, each one commit that ends the claims which have
// come back and fills their places. Tasks are claimed in the order of the input,
// and one whose key the run still holds waits for that key.
package rounds

import (
	"errors"
	"iter"
	"log/slog"

	"github.com/idemstore/idemstore/internal/supervise"
)

// A Job carries out the stages of its tasks. Work is called by the workers, and
// all else by the coordinator.
type Job[T any] interface {
	// Key returns the key that a task needs.
	Key(task T) string
	// Reserve readies a task's claim for the next commit, and never waits. Without
	// a reservation or a rival, the task is refused.
	Reserve(task T) (reserved bool, rival *Rival)
	// Commit ends the claims of returned and makes those of reserved, together. A
	// task that is not granted has lost its reservation, and is decided again.
	Commit(returned, reserved []T) (granted, undecided []T)
	// Work does a task whose claim was granted. It is called even if the run is
	// stopping, since every claim must be ended.
	Work(task T)
	// CountRun is told of a task whose claim has ended.
	CountRun(task T)
	// CountRefusal is told of a task that Reserve has refused.
	CountRefusal(task T)
}

// A Rival is a call outside the run that is writing a task's key.
type Rival struct {
	// Changed is closed when the key is worth another try.
	Changed <-chan struct{}
	// Await waits for Changed, and fails if the run stops or the wait cannot end.
	Await func() error
}

// Config says how a run is carried out.
type Config struct {
	Group   *supervise.Group // runs the goroutines, and says when to stop
	Workers int
	Window  int // the most claims that are held at once
	Logger  *slog.Logger
}

type run[T any] struct {
	job   Job[T]
	group *supervise.Group

	input    chan T // read, and not yet taken by the coordinator
	claimed  chan T // waiting for a worker
	returned chan T // waiting for their ending to be written

	// The coordinator's own.
	held    map[string]bool // the keys reserved or claimed, and not yet ended
	waiting []T             // next in line, ahead of input
	rival   *Rival          // that of the first waiting task, if it has one
}

// Run takes tasks through job until they are used up, or yield an error, or the
// group stops. Every claim has ended when it returns, and also if tasks panics.
func Run[T any](job Job[T], tasks iter.Seq2[T, error], config Config) (err error) {
	r := &run[T]{
		job:      job,
		group:    config.Group,
		input:    make(chan T, config.Window),
		claimed:  make(chan T, config.Window),
		returned: make(chan T, config.Window),
		held:     map[string]bool{},
	}
	for range config.Workers {
		r.group.Go(func() {
			for task := range r.claimed {
				r.work(task)
			}
		})
	}
	r.group.Go(r.coordinate)

	readReturned := false
	defer func() {
		if !readReturned {
			r.group.Stop(supervise.ErrNoReturn)
		}
		close(r.input)
		if stopped := r.group.Wait(config.Logger); stopped != nil {
			err = errors.Join(err, stopped)
		}
	}()
	err = r.read(tasks)
	readReturned = true
	return err
}

// read feeds the input. After an error the tasks before it are still done.
func (r *run[T]) read(tasks iter.Seq2[T, error]) error {
	stopping := r.group.Stopping
	for task, err := range tasks {
		if err != nil {
			return err
		}
		if stopping.Err() != nil {
			return nil
		}
		select {
		case r.input <- task:
		case <-stopping.Done():
			return nil
		}
	}
	return nil
}

// work hands the task back even if it ends its goroutine.
func (r *run[T]) work(task T) {
	defer func() { r.returned <- task }()
	r.job.Work(task)
}
