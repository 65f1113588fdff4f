package idemgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

// Options changes what [UnaryServerInterceptor] does. The zero value gives the defaults.
type Options struct {
	// Methods are the methods to guard, by full name: "/shop.Payments/Charge".
	// The default is all unary methods.
	Methods []string

	// RequireKey refuses a call of a guarded method that has no key. Set Methods
	// too if the server also has reads or a health check.
	RequireKey bool

	// ReleaseCodes are the codes by which the handler says that it did nothing.
	// They are not stored, and a retry runs. Nil means Unauthenticated and
	// PermissionDenied; an empty slice, none. OK, Canceled and DeadlineExceeded
	// cannot be among them.
	ReleaseCodes []codes.Code

	// Normalize returns the message to compare in place of request, such as a
	// copy without the time of sending. It must not change request.
	Normalize func(method string, request proto.Message) proto.Message

	// Note returns up to 4,096 bytes to keep with the claim, which a reconciler
	// finds in Record.Note if the call is interrupted. It is also called for
	// retries, so it should have no effect of its own.
	Note func(ctx context.Context, method string, request proto.Message) []byte

	// Wait makes a duplicate wait for the running call's answer, for as long as
	// its own deadline allows, instead of failing with Aborted.
	Wait bool

	// Resume runs the handler again for a call whose outcome is unknown. Finished
	// steps are skipped; everything else that the handler does may happen twice.
	Resume bool

	// TTL is how long a key is kept. The default is the store's.
	TTL time.Duration

	// Logger gets the errors that clients are not shown. The default is [slog.Default].
	Logger *slog.Logger
}

var fullMethodName = regexp.MustCompile(`^/[\w.]+/\w+$`)

func (o *Options) validate() error {
	if o.TTL < 0 {
		return errors.New("TTL is negative")
	}
	for _, method := range o.Methods {
		if !fullMethodName.MatchString(method) {
			return fmt.Errorf(`%q in Methods is not a full name such as "/shop.Payments/Charge"`, method)
		}
	}
	for _, code := range o.ReleaseCodes {
		if code == codes.OK || code == codes.Canceled || code == codes.DeadlineExceeded {
			return fmt.Errorf("%v in ReleaseCodes cannot mean that nothing was done", code)
		}
	}
	return nil
}

// withDefaults returns options that have every default filled in and share no slice with o.
func (o Options) withDefaults() Options {
	o.Methods = slices.Clone(o.Methods)
	o.ReleaseCodes = slices.Clone(o.ReleaseCodes)
	if o.ReleaseCodes == nil {
		o.ReleaseCodes = []codes.Code{codes.Unauthenticated, codes.PermissionDenied}
	}
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return o
}

func (o *Options) guards(method string) bool {
	return len(o.Methods) == 0 || slices.Contains(o.Methods, method)
}
