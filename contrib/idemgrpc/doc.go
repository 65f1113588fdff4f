// Package idemgrpc runs each unary gRPC call with an idempotency key once, and
// answers its retries with the stored reply or status.
//
//	server := grpc.NewServer(grpc.ChainUnaryInterceptor(
//		recoverPanics,
//		authenticate,
//		idemgrpc.UnaryServerInterceptor(store, accountOf, nil),
//	))
//
// Clients send the key in the metadata "idempotency-key". When a call's outcome
// is in doubt its key is left interrupted, for a reconciler to settle with
// [StoreKey] and [Result].
//
// [Codec] stores protobuf messages for idemstore.Do and idemstore.Step.
//
// The guide is docs/grpc.md in the repository.
package idemgrpc
