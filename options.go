package idemstore

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/idemstore/idemstore/internal/values"
)

// Forever is a TTL that never ends.
const Forever time.Duration = math.MaxInt64

// Options configures a [Store]. The zero value gives the defaults.
type Options struct {
	// TTL is how long a key is remembered after its claim ends, unless
	// [WithTTL] says otherwise. The default is 24 hours.
	TTL time.Duration

	// SweepInterval is how often expired records are removed. The default is
	// one minute. If it is negative, only [Store.Sweep] and [Store.Compact]
	// remove them.
	SweepInterval time.Duration

	// LockTimeout is how long to wait for a file that another process holds,
	// or for one transaction's function to make way for the next, before
	// failing with [ErrLocked]. The default is five seconds.
	LockTimeout time.Duration

	// MaxResultSize is the most bytes in a result, a step's value or a value
	// of [Tx]. The default is 4 MiB, and it can be raised to 256 MiB.
	MaxResultSize int

	// Shared lets other processes that also set it use the file at the same
	// time. Lock files are kept beside it, in a folder named path+".locks".
	Shared bool

	// ShareTimeout replaces LockTimeout while the file is with another process
	// that shares it. A long one beside a short LockTimeout rides out contention
	// and yet fails quickly on a file held unshared. The default is LockTimeout.
	ShareTimeout time.Duration

	// ReadOnly opens an existing store and never changes it. Begin still
	// answers for keys that are stored, and fails where it would claim. Without
	// Shared, the store keeps writers out for as long as it is open.
	ReadOnly bool

	// Strict takes every error from the function of [Do], [Step] or a [Batch] to
	// mean that the work may have happened, unless it is marked with [NotDone].
	// Set it where the work moves money: without it, a lost reply that is not
	// recognised as a timeout frees the key. [Claim.Abort] and a failed [DoTx]
	// are certain either way.
	Strict bool

	// Codec stores new values, unless [WithCodec] says otherwise. The default
	// is [Msgpack]. Values of the built-in codecs stay readable if it changes.
	Codec Codec

	// Observer, if set, is told of each answer, commit and sweep.
	Observer Observer

	// Logger receives errors from background work and, at Info, the number of
	// interrupted keys when the store is opened. The default is [slog.Default].
	Logger *slog.Logger
}

const maxResultSizeLimit = 256 << 20

// withDefaults returns a checked copy of o, which may be nil.
func (o *Options) withDefaults() (Options, error) {
	c := *cmp.Or(o, &Options{})
	switch {
	case c.TTL < 0:
		return c, fmt.Errorf("Options.TTL is negative (%v)", c.TTL)
	case c.LockTimeout < 0:
		return c, fmt.Errorf("Options.LockTimeout is negative (%v)", c.LockTimeout)
	case c.ShareTimeout < 0:
		return c, fmt.Errorf("Options.ShareTimeout is negative (%v)", c.ShareTimeout)
	case c.MaxResultSize < 0:
		return c, fmt.Errorf("Options.MaxResultSize is negative (%d)", c.MaxResultSize)
	case c.MaxResultSize > maxResultSizeLimit:
		return c, fmt.Errorf("Options.MaxResultSize is %d, and the limit is %d", c.MaxResultSize, maxResultSizeLimit)
	}
	if err := values.CheckName(c.Codec); err != nil {
		return c, fmt.Errorf("Options.Codec: %w", err)
	}
	c.Codec = cmp.Or(c.Codec, Msgpack)
	c.TTL = cmp.Or(c.TTL, 24*time.Hour)
	c.SweepInterval = cmp.Or(c.SweepInterval, time.Minute)
	c.LockTimeout = cmp.Or(c.LockTimeout, 5*time.Second)
	c.ShareTimeout = cmp.Or(c.ShareTimeout, c.LockTimeout)
	c.MaxResultSize = cmp.Or(c.MaxResultSize, 4<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, nil
}

// An Option changes one call of [Store.Begin], [Do] or [DoTx].
type Option func(beginOptions) beginOptions

// beginOptions are what a caller asks of one attempt.
type beginOptions struct {
	ttl         time.Duration
	ownTTL      bool // ttl is the caller's, and not the store's default
	fingerprint []byte
	note        []byte
	codec       Codec
	wait        bool
	resume      bool
	force       bool
	reclaim     bool // claim the key only if it is interrupted
}

// beginOptions checks a call's key, and applies its options to the store's defaults.
func (s *Store) beginOptions(key string, opts []Option) (beginOptions, error) {
	options := beginOptions{ttl: s.opts.TTL}
	for _, opt := range opts {
		if opt != nil {
			options = opt(options)
		}
	}
	if options.ttl <= 0 {
		return options, fmt.Errorf("idemstore: the TTL must be positive, not %v", options.ttl)
	}
	if len(options.note) > maxNoteSize {
		return options, fmt.Errorf("idemstore: the note has %d bytes, and the limit is %d", len(options.note), maxNoteSize)
	}
	if err := values.CheckName(options.codec); err != nil {
		return options, fmt.Errorf("idemstore: WithCodec: %w", err)
	}
	if options.codec == nil {
		options.codec = s.opts.Codec
	}
	return options, checkKey("key", key)
}

// WithTTL sets how long the key is remembered after this claim ends. d must be
// positive, and may be [Forever].
func WithTTL(d time.Duration) Option {
	return func(options beginOptions) beginOptions {
		options.ttl = d
		options.ownTTL = true
		return options
	}
}

// WithFingerprint ties the key to a payload of any length, so that reusing it
// for another gives [ErrMismatch]. The store keeps only the payload's SHA-256.
func WithFingerprint(payload []byte) Option {
	sum := sha256.Sum256(payload)
	return func(options beginOptions) beginOptions {
		options.fingerprint = sum[:]
		return options
	}
}

const maxNoteSize = 4096

// WithNote keeps up to 4,096 bytes with the claim, on disk before the work starts:
// what is needed to settle the key if it is interrupted, such as the reference
// given to a gateway. See [Record.Note]. A later attempt keeps the note unless it
// has its own, and completing the key drops it.
func WithNote(note []byte) Option {
	note = append([]byte(nil), note...) // nil if it is empty
	return func(options beginOptions) beginOptions {
		options.note = note
		return options
	}
}

// WithWait makes the call wait for a live claim to end and then decide again,
// instead of returning [ErrInProgress]. Work cannot wait for its own key: given
// the context of that key's [Do], [Step] or batch item, the call still returns
// ErrInProgress at once.
func WithWait() Option {
	return func(options beginOptions) beginOptions {
		options.wait = true
		return options
	}
}

// WithResume claims a key that was interrupted, with its finished steps. The
// rest of the earlier attempt may have happened, and would then happen twice.
func WithResume() Option {
	return func(options beginOptions) beginOptions {
		options.resume = true
		return options
	}
}

// WithForce discards whatever is stored for the key, in the same atomic step as
// the new claim. It never takes the key from a live claim.
func WithForce() Option {
	return func(options beginOptions) beginOptions {
		options.force = true
		return options
	}
}
