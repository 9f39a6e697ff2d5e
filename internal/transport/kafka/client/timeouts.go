package client

import (
	"time"
)

// TransactionTimeout is how long a dead instance's transaction can hide other instances' output. Only one that needs longer gets more.
const TransactionTimeout = 10 * time.Second

const (
	// UnknownTopicTimeout is how long a topic must stay unknown to count as deleted; a broker's metadata may be stale.
	UnknownTopicTimeout = 5 * time.Second
	// HangingTimeout is well past the time in which Kafka aborts a dead instance's transaction.
	HangingTimeout = 3 * TransactionTimeout
)

// HangingDetail is the Detail of an OpenTransaction or a BlockedOutput problem.
const HangingDetail = `if it does not end, use kafka-transactions.sh find-hanging, and read "A transaction that hangs" in docs/failures.md before any abort`
