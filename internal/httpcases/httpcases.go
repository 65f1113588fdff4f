// Package httpcases is the table of cases that idemhttp, under each router, and its adapters must
// all pass. A case judges by the charges in a gateway's ledger and the answers that a client sees.
package httpcases

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/idemstore/idemstore"
	"github.com/idemstore/idemstore/idemhttp"
)

// An Action is a handler that any router can run. Each router sends the answer in its own way.
type Action func(r *http.Request, header http.Header) Answer

// An Answer is a status and a text for the body. The zero Answer is silence.
type Answer struct {
	Status int
	Text   string
}

// A Router is one way to guard a handler.
type Router struct {
	// Mount guards act at POST /pay, in the scope Account, with the usual recovery from panics.
	Mount func(store *idemstore.Store, opts *idemhttp.Options, act Action) http.Handler
	// Native is set for an adapter, which leaves no answer to middleware outside its framework.
	Native bool
}

// A trial is one case under one router.
type trial struct {
	*Shop
	router Router
}

func (s trial) mount(opts *idemhttp.Options, act Action) http.Handler {
	return s.router.Mount(s.Store, opts, act)
}

// Every case must end with exactly one charge.
var cases = map[string]func(*testing.T, trial){
	"success":            replayed(http.StatusCreated),
	"decline":            replayed(http.StatusPaymentRequired),
	"failure":            replayed(http.StatusBadGateway),
	"silence":            silence,
	"release":            release,
	"release after step": releaseAfterStep,
	"duplicate waits":    duplicateWaits,
	"first commit":       firstCommitIsFinal,
	"own result":         ownResult,
	"another body":       anotherBody,
	"key is hidden":      keyIsHidden,
	"own error format":   ownErrorFormat,
	"large upload":       largeUpload,
	"note":               note,

	"stopping":         stopping,
	"store shuts down": storeShutsDown,

	"step times out":     afterStep(context.DeadlineExceeded, http.StatusBadGateway, idemstore.Interrupted),
	"step is pending":    afterStep(context.DeadlineExceeded, http.StatusAccepted, idemstore.Completed),
	"step fails cleanly": afterStep(errors.New("declined"), http.StatusBadGateway, idemstore.Completed),
	"step panics":        stepPanics,
	"resumed after 5xx":  resumedAfterDoubt,
	"resumed panic":      resumedAfterPanic,
}

// timedCases depend on a time limit, so they run under Simulate.
var timedCases = map[string]func(*testing.T, trial){
	"outer answers deadline":  outerAnswersDeadline,
	"nobody answers deadline": nobodyAnswersDeadline,
	"TimeoutHandler":          timeoutHandler,
	"late answer":             lateAnswer,
	"refusal arrives":         refusalArrives,
}

// Run runs every case under router.
func Run(t *testing.T, router Router) {
	try := func(t *testing.T, s *Shop, test func(*testing.T, trial)) {
		test(t, trial{s, router})
		s.AssertCharges(1)
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) { try(t, NewShop(t), test) })
	}
	for name, test := range timedCases {
		t.Run(name, func(t *testing.T) {
			Simulate(t, func(t *testing.T, s *Shop) { try(t, s, test) })
		})
	}
}
