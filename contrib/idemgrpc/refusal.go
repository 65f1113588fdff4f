package idemgrpc

import (
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
)

// The interceptor's own answers. None holds a key or the text of an internal error.
var (
	errKeyMissing = refusal(codes.InvalidArgument, "KEY_MISSING",
		"the call needs the metadata "+keyMetadata)
	errKeyReused = refusal(codes.InvalidArgument, "KEY_REUSED",
		"the idempotency key was first used with another method or request")
	errScopeMissing = refusal(codes.PermissionDenied, "SCOPE_MISSING",
		"the caller is not known")
	errInProgress = refusal(codes.Aborted, "IN_PROGRESS",
		"the call is still running; retry with the same key to get its answer", retryInASecond)
	errOutcomeUnknown = refusal(codes.Unknown, "OUTCOME_UNKNOWN",
		"the call may or may not have had its effect; do not repeat it under another key")
	errAnswerNotKept = refusal(codes.DataLoss, "ANSWER_NOT_KEPT",
		"the call has run, but its answer was not kept; do not repeat it under another key")
	errUnguardable = refusal(codes.Internal, "CALL_UNGUARDABLE",
		"the server cannot guard this call, so it has not run")
	errStoreUnavailable = refusal(codes.Unavailable, "STORE_UNAVAILABLE",
		"the call cannot be recorded; retry with the same key", retryInASecond)
)

var retryInASecond = &errdetails.RetryInfo{RetryDelay: durationpb.New(time.Second)}

func keyInvalid(cause string) error {
	return refusal(codes.InvalidArgument, "KEY_INVALID", "the idempotency key is not valid: "+cause)
}

// refusal returns a status that clients can tell from a handler's by its ErrorInfo.
func refusal(code codes.Code, reason, message string, more ...protoadapt.MessageV1) error {
	info := &errdetails.ErrorInfo{Domain: "idemstore", Reason: reason}
	st, err := status.New(code, message).WithDetails(append([]protoadapt.MessageV1{info}, more...)...)
	if err != nil {
		panic(err) // the details are all constants
	}
	return st.Err()
}
