// Package conformance is the test suite that every back end must pass. It uses
// only the public API, and reaches what lies beneath through a [Harness].
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, conformance.Backend{New: newHarness, Peers: true})
//	}
//
// A case must hold on a server as well as on a file. So it uses no
// testing/synctest and no transaction, and it relies on exact instants or
// counts of commits only where the [Backend] allows.
package conformance

import (
	"testing"
	"time"

	"github.com/idemstore/idemstore"
)

// A Backend describes what the suite is run on.
type Backend struct {
	// New returns a harness on data that is empty and its own. It is called for
	// each case, and for each run of the model.
	New func() (Harness, error)

	// Peers says that several stores can be open on the same data at once.
	Peers bool
	// ExactClock says that time passes only by [Harness.Advance]. Otherwise real
	// time may pass as well, up to a minute in each case.
	ExactClock bool
	// CountsCommits says that Stats.Commits grows by one for each write that is
	// made alone, and for nothing else.
	CountsCommits bool
	// Reserved, if set, returns how many keys a store holds in memory.
	Reserved func(*idemstore.Store) int
}

// A Harness controls one set of data. The suite calls one method at a time.
type Harness interface {
	// Open opens a store on the data, adding to opts what the back end needs.
	// Only with [Backend.Peers] is it called while another store is in use.
	Open(opts idemstore.Options) (*idemstore.Store, error)

	// Now returns the time against which a record's times are to be read.
	Now() time.Time
	// Advance brings every expiry nearer by d: it moves either Now or the
	// expiries. No write is under way meanwhile.
	Advance(d time.Duration) error

	// Kill does to s what the death of its process would, so s gets no chance to
	// end its claims. It returns once other stores see them as interrupted. No
	// call on s is under way, and the only later one is Close, when the case ends.
	Kill(s *idemstore.Store) error
	// FeignDeath makes s look dead to its peers as Kill does, but s goes on
	// working. It needs [Backend.Peers], and is called at most once for a store.
	FeignDeath(s *idemstore.Store) error

	// Upkeep does an operator's routine work, such as compacting, while s is in
	// use. It must change no record.
	Upkeep(s *idemstore.Store) error

	// Close checks the data, if the back end can, and discards it. Every store
	// has been closed.
	Close() error
}

// A testCase is one test of the suite.
type testCase struct {
	name string
	run  func(*testing.T, *fixture)
}

// Run runs the suite, which -short makes smaller. Several back ends can be run
// in parallel.
func Run(t *testing.T, backend Backend) {
	for _, group := range []struct {
		name  string
		cases []testCase
	}{
		{"States", stateCases},
		{"Endings", endingCases},
		{"Limits", limitCases},
		{"Expiry", expiryCases},
		{"Waiting", waitingCases},
		{"Owners", ownerCases},
		{"Fencing", fencingCases},
		{"Do", doCases},
		{"Steps", stepCases},
		{"Batch", batchCases()},
		{"Inspection", inspectionCases},
		{"Settling", settlingCases},
		{"Operating", operatingCases},
	} {
		t.Run(group.name, func(t *testing.T) {
			for _, c := range group.cases {
				t.Run(c.name, func(t *testing.T) { c.run(t, newFixture(t, backend)) })
			}
		})
	}
	t.Run("Model", func(t *testing.T) { RunModel(t, backend) })
	t.Run("Linearizability", func(t *testing.T) { testLinearizability(t, backend) })
}

// sized picks the size of a case.
func sized(short, usual int) int {
	if testing.Short() {
		return short
	}
	return usual
}
