package idemhttp

import (
	"context"
	"sync"
	"time"
)

// provisionalAnswers maps a recordKey to the *provisionalAnswer of a silent handler.
var provisionalAnswers sync.Map

// maxProvisional is the longest that retries wait for a silent handler's request to be over.
const maxProvisional = time.Second

// A provisionalAnswer is one that may yet be stored or replaced, though the middleware has returned.
type provisionalAnswer struct {
	key     recordKey
	settled chan struct{}
}

func markProvisional(key recordKey) *provisionalAnswer {
	p := &provisionalAnswer{key: key, settled: make(chan struct{})}
	provisionalAnswers.Store(key, p)
	return p
}

// settleAfter calls conclude when over ends, and then lets retries go. It lets them go after
// maxProvisional in any case. The mark stays that long, so that a retry can tell that it has read
// too early.
func (p *provisionalAnswer) settleAfter(over context.Context, conclude func()) {
	settle := sync.OnceFunc(func() { close(p.settled) })
	reliable := over.Done() != nil && over.Err() == nil // or else its end says nothing
	if reliable {
		context.AfterFunc(over, func() {
			conclude()
			settle()
		})
	}
	time.AfterFunc(maxProvisional, func() {
		if !reliable {
			conclude()
		}
		settle()
		provisionalAnswers.CompareAndDelete(p.key, p)
	})
}

// provisionalAnswerOf returns nil if the key has none.
func provisionalAnswerOf(key recordKey) *provisionalAnswer {
	value, _ := provisionalAnswers.Load(key)
	p, _ := value.(*provisionalAnswer)
	return p
}

// await reports false if ctx ends first. p may be nil.
func (p *provisionalAnswer) await(ctx context.Context) bool {
	if p == nil {
		return true
	}
	select {
	case <-p.settled:
		return true
	case <-ctx.Done():
		return false
	}
}
