package idemotel

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/idemstore/idemstore"
)

// An outcome is a value of the attribute "outcome": one of those below, or the
// kind of an answer.
type outcome string

const (
	ok       outcome = "ok"
	failed   outcome = "failed"
	canceled outcome = "canceled" // the caller's context ended
	closed   outcome = "closed"   // the store is closed or shutting down
)

var (
	sweepOutcomes  = []outcome{ok, failed, canceled, closed}
	answerOutcomes = []outcome{
		outcome(idemstore.EventClaimed), outcome(idemstore.EventReplayed), outcome(idemstore.EventInProgress),
		outcome(idemstore.EventMismatch), outcome(idemstore.EventInterrupted), failed, canceled, closed,
	}
)

// outcomeOf keeps impatient callers and deploys apart from faults of the store.
func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return ok
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return canceled
	case errors.Is(err, idemstore.ErrClosed):
		return closed
	}
	return failed
}

// commitOutcome takes a timeout for a fault too: a commit has no caller to lose patience.
func commitOutcome(err error) outcome {
	if err != nil {
		return failed
	}
	return ok
}

func (o outcome) attribute() attribute.KeyValue { return attribute.String("outcome", string(o)) }

// labels holds one outcome's attributes, made once so that events need not.
type labels struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newLabels(store attribute.KeyValue) map[outcome]labels {
	all := map[outcome]labels{}
	for _, outcome := range slices.Concat(answerOutcomes, sweepOutcomes) {
		set := metric.WithAttributeSet(attribute.NewSet(store, outcome.attribute()))
		all[outcome] = labels{add: []metric.AddOption{set}, record: []metric.RecordOption{set}}
	}
	return all
}
