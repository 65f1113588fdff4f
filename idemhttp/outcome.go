package idemhttp

import (
	"errors"
	"net/http"
	"slices"

	"github.com/idemstore/idemstore"
)

// This file has the rules for how a claim ends. They depend on no ResponseWriter or router.

// An ending is what becomes of a key once its handler is over.
type ending int

const (
	keep      ending = iota // retries get the response
	release                 // nothing was done, so a retry runs
	interrupt               // the outcome is unknown
)

// A report is what is known about a handler that has returned.
type report struct {
	status   int  // 200 if the handler chose none
	silent   bool // it chose no status and wrote no body
	hijacked bool

	contextEnded  bool // by its deadline, or because the server is stopping
	stopping      bool
	openStream    bool // the client has had part of a response whose end nothing marks
	wroteAfterEnd bool

	inDoubt bool // a step, or the attempt that this one resumed, may have had its effect
}

// gaveUp reports whether the handler seems to have returned because its context ended.
func (r report) gaveUp() bool {
	switch {
	case r.stopping && r.openStream:
		return true // even if it went on to write: streams say goodbye
	case !r.contextEnded || r.hijacked:
		return false
	default:
		return r.silent || r.openStream && !r.wroteAfterEnd
	}
}

func (r report) ending(releaseStatuses []int) ending {
	switch {
	case r.gaveUp():
		return interrupt
	case r.hijacked:
		return keep
	case slices.Contains(releaseStatuses, r.status):
		return release
	case r.status >= http.StatusInternalServerError && r.inDoubt:
		return interrupt // as a final answer, it would hide that the work may have landed
	default:
		return keep
	}
}

// applyTo ends a claim. Only keep uses the result.
func (e ending) applyTo(claim *idemstore.Claim, result []byte) error {
	switch e {
	case keep:
		return claim.Complete(result)
	case release:
		return claim.Abort()
	default:
		return claim.Abandon()
	}
}

// failure is what to log when the ending is not recorded.
func (e ending) failure() string {
	switch e {
	case keep:
		return "cannot record a response"
	case release:
		return "cannot release a key"
	default:
		return "cannot record an unknown outcome"
	}
}

// unrecorded reports whether an ending failed. It did not if the handler had ended the claim.
func unrecorded(err error) bool {
	return err != nil && !errors.Is(err, idemstore.ErrClaimDone)
}
