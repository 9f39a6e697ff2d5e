package httpapi

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millrace-go/millrace/changelog"
	"github.com/millrace-go/millrace/internal/erased"
	"github.com/millrace-go/millrace/internal/record"
	"github.com/millrace-go/millrace/internal/retry"
	"github.com/millrace-go/millrace/internal/runtime/kafkajob"
	"github.com/millrace-go/millrace/internal/state/store"
)

// ErrUnavailable means that no instance can serve a task's committed state at present.
var ErrUnavailable = errors.New("the state is unavailable for a moment")

func newUnavailableError(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrUnavailable, fmt.Errorf(format, args...))
}

// QueryRequest requests the value of one key. Instances exchange it and queryResponse as JSON, by their Go field names.
type QueryRequest struct {
	Task  record.TaskID
	State changelog.StateID
	Key   []byte
	// At and Nonce make each request's signature unique, which binds the response to the request.
	At    int64
	Nonce string
}

type queryResponse struct {
	Entry       []byte
	Watermark   *int64
	Unavailable string
	From        string // the id of the responding instance
}

const (
	signatureHeader = "Millrace-Signature"
	// These tags are signed with each message, so they are part of the protocol.
	requestSignatureTag  = "question"
	responseSignatureTag = "answer"
	maxRequestBytes      = 1 << 20
	// maxRequestAge allows for clock skew between instances.
	maxRequestAge = 5 * time.Minute
	// applyTimeout bounds the wait for a commit to reach the local store. It never does if the task was revoked.
	applyTimeout = time.Second
)

// IsResolved reports whether the plan has its final names and numbers of tasks.
func (s *Server) IsResolved() bool { return s.getAttachment() != nil }

// QueryValue writes a key's committed value in state to value, from whichever instance runs its task.
func (s *Server) QueryValue(ctx context.Context, state *store.State, value erased.Pointer, query QueryRequest) (ok bool, err error) {
	r := s.getAttachment()
	if r == nil || r.Log == nil {
		return false, newUnavailableError("the instance is not running on Kafka")
	}
	var response queryResponse
	if r.Engine.IsRunning(query.Task) {
		response = s.readLocal(ctx, r, query)
	} else {
		response, err = s.queryOwner(ctx, r, query)
	}
	if err != nil {
		return false, err
	}
	if response.Unavailable != "" {
		return false, errors.Join(newUnavailableError("%s", response.Unavailable), ctx.Err())
	}
	if response.Entry == nil {
		return false, nil
	}
	entry, err := changelog.ParseEntry(response.Entry)
	now := time.Now().UnixMilli()
	if state.TTL.IsEventTime {
		now = record.MinTime
		if response.Watermark != nil {
			now = *response.Watermark
		}
	}
	if err != nil || state.TTL.IsExpired(entry.Written, now) {
		return false, err
	}
	s.decoderMu.Lock()
	defer s.decoderMu.Unlock()
	decoded, err := state.Codec.Decode(entry.Value)
	if err != nil {
		return false, err
	}
	state.Format.Type.Assign(value, decoded)
	return true, nil
}

// readLocal reads the local store once it contains the task's last commit. That commit is fetched from Kafka, because
// the task may have been reassigned without this instance knowing it yet.
func (s *Server) readLocal(ctx context.Context, r *Attachment, query QueryRequest) (response queryResponse) {
	response.Unavailable = fmt.Sprintf("task %v is moving or restoring", query.Task)
	if !r.Engine.IsRunning(query.Task) {
		return response
	}
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	partitions := s.plan.Stage(query.Task.Stage).OffsetCommitPartitions(query.Task.Partition)
	last, ok, err := r.Log.Committed(ctx, partitions[0])
	for ok && err == nil && r.Engine.IsRunning(query.Task) {
		s.withDB(r, func() {
			key := (&changelog.Key{Layout: changelog.ByKey, State: query.State, Key: query.Key}).Append(nil)
			entry, applied, found := r.Engine.DB.NewStore(query.Task.Stage, query.Task.Partition).Peek(key)
			if found && applied.Offset > last.PreviousChangelogOffset {
				response = queryResponse{Entry: entry, Watermark: last.Watermark}
			}
		})
		if response.Unavailable == "" || !retry.Sleep(ctx, 500*time.Microsecond) {
			break
		}
	}
	return response
}

// peerClient uses no proxy and follows no redirect.
var peerClient = &http.Client{
	Transport:     &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// queryOwner forwards query to the task's owner. If that fails, it refreshes the group's members and tries a new owner.
func (s *Server) queryOwner(ctx context.Context, r *Attachment, query QueryRequest) (response queryResponse, err error) {
	var queriedOwner string
	for _, maxAge := range []time.Duration{time.Minute, 50 * time.Millisecond} {
		members, _ := s.members.get(ctx, maxAge, func(ctx context.Context) ([]kafkajob.Member, error) {
			_, members, err := r.Log.DescribeMembers(ctx, s.plan.JobName)
			return members, err
		})
		i := slices.IndexFunc(members, func(m kafkajob.Member) bool { return slices.Contains(m.Active, query.Task.String()) })
		switch {
		case i < 0 || members[i].ID == r.ID || members[i].IsRejoining:
			response = queryResponse{Unavailable: fmt.Sprintf("task %v is moving or restoring", query.Task)}
			err = nil
		case members[i].ID+members[i].URL != queriedOwner:
			queriedOwner = members[i].ID + members[i].URL
			response, err = s.queryPeer(ctx, r.ID, members[i], query)
			if err == nil && response.Unavailable == "" {
				return response, nil
			}
		}
	}
	return response, err
}

// queryPeer sends a signed query to owner, and verifies the response's signature.
func (s *Server) queryPeer(ctx context.Context, selfID string, owner kafkajob.Member, query QueryRequest) (response queryResponse, err error) {
	ownerURL, err := url.Parse(owner.URL)
	switch {
	case owner.URL == "" || err != nil:
		return response, fmt.Errorf("task %v is on instance %s, which does not say where it serves HTTP; "+
			"give every instance -http, or Config.HTTP.URL", query.Task, owner.ID)
	case s.token == "" && !isLoopback(ownerURL.Hostname()):
		return response, fmt.Errorf("task %v is on instance %s, and instances that are not on loopback must prove themselves to each other; "+
			"give them all the same -http-token", query.Task, owner.ID)
	}
	ctx, cancel := context.WithTimeout(ctx, applyTimeout+time.Second)
	defer cancel()
	query.At = time.Now().UnixMilli()
	query.Nonce = rand.Text()
	body, _ := json.Marshal(query) // strings and integers cannot fail
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(owner.URL, "/")+"/api/query", bytes.NewReader(body))
	if err != nil {
		return response, err
	}
	req.Header.Set(signatureHeader, s.sign(requestSignatureTag, string(body)))
	resp, err := peerClient.Do(req)
	if err != nil {
		return response, newUnavailableError("instance %s does not answer: %w", owner.ID, err)
	}
	defer resp.Body.Close()
	responseBody, err := io.ReadAll(io.LimitReader(resp.Body, 2*record.MaxRecordBytes))
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		return response, fmt.Errorf("instance %s does not trust this one; give all instances the same -http-token, and clocks within %v", owner.ID, maxRequestAge)
	case err != nil || !s.hasValidSignature(resp.Header, responseSignatureTag, string(body), string(responseBody)):
		return response, newUnavailableError("what answers at %s does not prove to be instance %s (%s)", owner.URL, owner.ID, resp.Status)
	}
	err = json.Unmarshal(responseBody, &response)
	if err == nil && response.From == selfID {
		err = fmt.Errorf("task %v is on instance %s, whose URL %s leads back to this one; "+
			"give instances on different machines the same -http-token, and each its own -http-url if any", query.Task, owner.ID, owner.URL)
	}
	return response, err
}

func (s *Server) hasValidSignature(header http.Header, parts ...string) bool {
	return hmac.Equal([]byte(header.Get(signatureHeader)), []byte(s.sign(parts...)))
}

// authenticateQuery reports whether req is a well-formed, recent query that another instance has signed.
func (s *Server) authenticateQuery(req *http.Request, body []byte) (query QueryRequest, ok bool) {
	if s.token == "" && !isFromLoopback(req) {
		return query, false
	}
	if !s.hasValidSignature(req.Header, requestSignatureTag, string(body)) {
		return query, false
	}
	if err := json.Unmarshal(body, &query); err != nil {
		return query, false
	}
	return query, time.Since(time.UnixMilli(query.At)).Abs() <= maxRequestAge
}

func (s *Server) serveQuery(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxRequestBytes))
	if err != nil {
		writeUnauthorized(w)
		return
	}
	query, ok := s.authenticateQuery(req, body)
	if !ok {
		writeUnauthorized(w)
		return
	}
	response := queryResponse{Unavailable: "its owner is starting or stopping"}
	if r := s.getAttachment(); r != nil && r.Log != nil {
		response = s.readLocal(req.Context(), r, query)
		response.From = r.ID
	}
	responseBody, _ := json.Marshal(response) // bytes and strings cannot fail
	w.Header().Set(signatureHeader, s.sign(responseSignatureTag, string(body), string(responseBody)))
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(responseBody) // fails only if the client has disconnected
}
