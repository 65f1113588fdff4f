package idempg

import "sync/atomic"

// A forecast guesses from the latest keys whether the next is a repeat. A new key
// takes one round trip if its claim is tried first, and a repeat if it is read
// first. A wrong guess takes two.
type forecast struct {
	lead atomic.Int32 // of repeats over new keys; a racing update may be lost
}

// maxLead bounds how long the forecast takes to change.
const maxLead = 8

func (f *forecast) expectsRepeat() bool { return f.lead.Load() > maxLead/2 }

func (f *forecast) note(wasRepeat bool) {
	switch lead := f.lead.Load(); {
	case wasRepeat && lead < maxLead:
		f.lead.Store(lead + 1)
	case !wasRepeat && lead > 0:
		f.lead.Store(lead - 1)
	}
}
