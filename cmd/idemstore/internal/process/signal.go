package process

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// Stops reports whether sig asks a program to stop, rather than meaning what the program likes.
func Stops(sig os.Signal) bool { return slices.Contains(stopSignals, sig) }

// StatusFor returns the status by which a shell reports a process that sig killed.
func StatusFor(sig syscall.Signal) int { return 128 + int(sig) }

// A StoppedError is the cause of work that a signal stopped.
type StoppedError struct{ Signal syscall.Signal }

func (e *StoppedError) Error() string { return "stopped by " + signalName(e.Signal) }

// A Catcher holds off the signals that would end the program, so that work can be recorded first.
type Catcher struct {
	// Signals gets the signals that a command should have in our place.
	Signals <-chan os.Signal

	signals chan os.Signal
	stops   chan os.Signal // a copy of those that mean "stop", kept for Release
	witness *witness
}

// Catch starts catching signals. Those that we were told to ignore, as by nohup, stay ignored, for
// commands too.
func Catch() *Catcher {
	const room = 16
	// The witness comes first, so that it sees every signal to the group that we catch.
	c := &Catcher{witness: newWitness(), signals: make(chan os.Signal, room), stops: make(chan os.Signal, room)}
	c.Signals = c.signals
	for _, sig := range slices.Concat(stopSignals, userSignals) {
		if signal.Ignored(sig) {
			continue
		}
		if Stops(sig) {
			signal.Notify(c.stops, sig)
		}
		signal.Notify(c.signals, sig)
	}
	return c
}

// Release stops catching signals. It returns the stop signals that were caught, unless it is
// certain that they were sent to us alone and not to our process group.
func (c *Catcher) Release() GroupSignals {
	signal.Stop(c.signals)
	signal.Stop(c.stops)
	if c.witness != nil && c.witness.dismiss() == 0 {
		return nil
	}
	var caught GroupSignals
	for len(c.stops) > 0 {
		caught = append(caught, (<-c.stops).(syscall.Signal))
	}
	return caught
}

// UntilStopped calls fn with a context that a stop signal cancels. If one came it returns fn's
// value with a [*StoppedError], whatever fn's error was. Later signals stay in the channel.
func UntilStopped[T any](ctx context.Context, signals <-chan os.Signal, fn func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var value T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = fn(ctx)
	}()
	for {
		select {
		case <-done:
			return value, err
		case sig := <-signals:
			if Stops(sig) {
				cancel()
				<-done
				return value, &StoppedError{sig.(syscall.Signal)}
			}
		}
	}
}

// GroupSignals are stop signals that went to our whole process group, as Ctrl-C does.
//
// The shell that started us has had them too. If we exit, with whatever status, bash concludes that
// we dealt with the signal and goes on with its script. It stops only if we die of the signal.
type GroupSignals []syscall.Signal

// Fatal returns the signal to die of, or zero.
func (g GroupSignals) Fatal() syscall.Signal {
	switch {
	case len(g) == 0:
		return 0
	case slices.Contains(g, syscall.SIGINT): // the one that shells look for
		return syscall.SIGINT
	}
	return g[0]
}

// FatalAfter is Fatal for when a command ran in our group. A command that had a signal, and ended
// in another way than by it, has dealt with it.
func (g GroupSignals) FatalAfter(result Result) syscall.Signal {
	for _, sig := range g {
		if result.Status == StatusFor(sig) {
			return sig
		}
	}
	if result.Signalled {
		return 0
	}
	return g.Fatal() // It came after the command had ended.
}
