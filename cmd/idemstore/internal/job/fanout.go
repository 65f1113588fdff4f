package job

import (
	"os"
	"sync"
)

// A signalFanout passes signals to the commands that are running now. They are cut off from the
// terminal, so that we decide which signals they get.
//
// A job is stopped before its stop signal is forwarded. So a command either has subscribed by then,
// and gets the signal, or is not started.
type signalFanout struct {
	stopped <-chan struct{}

	mu          sync.Mutex // guards subscribers
	subscribers map[chan os.Signal]struct{}
}

func newSignalFanout(stopped <-chan struct{}) *signalFanout {
	return &signalFanout{stopped: stopped, subscribers: map[chan os.Signal]struct{}{}}
}

// subscribe returns the signals for a command that is about to start, unless it must not.
func (f *signalFanout) subscribe() (signals chan os.Signal, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	select {
	case <-f.stopped:
		return nil, false
	default:
	}
	signals = make(chan os.Signal, 8)
	f.subscribers[signals] = struct{}{}
	return signals, true
}

func (f *signalFanout) unsubscribe(signals chan os.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.subscribers, signals)
}

func (f *signalFanout) forward(sig os.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for subscriber := range f.subscribers {
		select {
		case subscriber <- sig:
		default: // It has ended, and is only waiting for its output to be read.
		}
	}
}
