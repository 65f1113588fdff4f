package idemgrpc

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A metadataRecorder notes the headers and trailers that a handler sets. Those of
// earlier interceptors do not pass through it, so a retry gets its own.
type metadataRecorder struct {
	grpc.ServerTransportStream

	mu              sync.Mutex
	header, trailer metadata.MD
}

// recordMetadata returns the context for a handler, and what it sets there.
func recordMetadata(ctx context.Context) (context.Context, *metadataRecorder) {
	r := &metadataRecorder{ServerTransportStream: grpc.ServerTransportStreamFromContext(ctx)}
	if r.ServerTransportStream == nil { // the interceptor was called without a server
		return ctx, r
	}
	return grpc.NewContextWithServerTransportStream(ctx, r), r
}

// The methods record even what the stream refuses. It refuses everything once the
// client has left, and the retry is still owed the whole answer.

func (r *metadataRecorder) SetHeader(md metadata.MD) error {
	r.record(md, nil)
	return r.ServerTransportStream.SetHeader(md)
}

func (r *metadataRecorder) SendHeader(md metadata.MD) error {
	r.record(md, nil)
	return r.ServerTransportStream.SendHeader(md)
}

func (r *metadataRecorder) SetTrailer(md metadata.MD) error {
	r.record(nil, md)
	return r.ServerTransportStream.SetTrailer(md)
}

func (r *metadataRecorder) record(header, trailer metadata.MD) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.header = metadata.Join(r.header, header)
	r.trailer = metadata.Join(r.trailer, trailer)
}

func (r *metadataRecorder) snapshot() (header, trailer metadata.MD) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.header, r.trailer // record replaces them, and never changes one
}

// replayMetadata sets the stored headers and trailers, and marks the answer as a replay.
func replayMetadata(ctx context.Context, stored *answer) error {
	header := stored.Header.Copy()
	header.Set(replayedMetadata, "true")
	return errors.Join(grpc.SetHeader(ctx, header), grpc.SetTrailer(ctx, stored.Trailer))
}
