package proxy

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"k8s.io/client-go/rest"
)

// A Request is one entry of the log.
type Request struct {
	Time   time.Time
	Method string
	Path   string
	Query  url.Values
	Accept string
	// Token is the caller's bearer token, and As the user that it impersonates.
	Token, As string

	// Verb is as in RBAC, or "discovery" for a path that names no resource.
	Verb string
	// Name comes from the path, or from a metadata.name field selector.
	Group, Version, Resource, Subresource, Namespace, Name string

	// Status is 0 until the response has begun, and Open is true until it ends.
	Status int
	Open   bool
}

func (r Request) String() string {
	return fmt.Sprintf("%s %s %s?%s: %d", r.Time.Format("15:04:05.000"), r.Verb, r.Path, r.Query.Encode(), r.Status)
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update",
	http.MethodPatch: "patch", http.MethodDelete: "delete",
}

func describe(r *http.Request) Request {
	request := Request{
		Time: time.Now(), Method: r.Method, Path: r.URL.Path, Query: r.URL.Query(),
		Accept: r.Header.Get("Accept"), Verb: "discovery", Open: true,
		Token: strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), As: r.Header.Get("Impersonate-User"),
	}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	next := func() (part string) {
		if len(parts) > 0 {
			part, parts = parts[0], parts[1:]
		}
		return part
	}
	switch next() {
	case "apis":
		request.Group = next()
	case "api":
	default:
		return request
	}
	request.Version = next()
	if len(parts) > 2 && parts[0] == "namespaces" {
		request.Namespace, parts = parts[1], parts[2:]
	}
	request.Resource, request.Name, request.Subresource = next(), next(), next()
	if request.Resource == "" {
		return request
	}
	request.Verb = verbs[r.Method]
	if request.Verb == "get" && request.Name == "" {
		request.Verb = "list"
		if watch := request.Query.Get("watch"); watch == "true" || watch == "1" {
			request.Verb = "watch"
		}
		if name, ok := strings.CutPrefix(request.Query.Get("fieldSelector"), "metadata.name="); ok {
			request.Name = name
		}
	}
	return request
}

// A Match picks requests.
type Match func(Request) bool

// Any matches every request.
func Any(Request) bool { return true }

// Watch matches every watch but those that the server has refused to stream.
func Watch(r Request) bool { return r.Verb == "watch" && r.Status != http.StatusUnprocessableEntity }

// Streaming matches the watches that ask for the initial state.
func Streaming(r Request) bool {
	return r.Verb == "watch" && r.Query.Get("sendInitialEvents") == "true"
}

// Resuming matches the watches that go on from a resourceVersion.
func Resuming(r Request) bool {
	return Watch(r) && !Streaming(r) && r.Query.Get("resourceVersion") != ""
}

// List matches every LIST.
func List(r Request) bool { return r.Verb == "list" }

// Discovery matches the requests that name no resource.
func Discovery(r Request) bool { return r.Verb == "discovery" }

// Write matches every request but a GET.
func Write(r Request) bool { return r.Method != http.MethodGet }

// Open matches the requests that succeeded and are still being answered.
func Open(r Request) bool { return r.Open && r.Status == http.StatusOK }

// Resource matches the requests for a resource, given by its plural.
func Resource(plural string) Match { return func(r Request) bool { return r.Resource == plural } }

// As matches the requests that impersonate a user, or nobody for "".
func As(user string) Match { return func(r Request) bool { return r.As == user } }

// With matches the requests that are made with a configuration's token.
func With(config *rest.Config) Match {
	return func(r Request) bool { return r.Token == config.BearerToken }
}

// All matches the requests that each of matches does.
func All(matches ...Match) Match {
	return func(r Request) bool {
		for _, match := range matches {
			if !match(r) {
				return false
			}
		}
		return true
	}
}
