// Package values tests idemstore with the errors and values of real libraries:
// gRPC, protobuf, NATS and others. It is a module of its own, so that idemstore
// does not depend on them.
package values
