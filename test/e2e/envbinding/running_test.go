package envbinding_test

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/duckwatch/duckwatch/internal/testenv"
	"github.com/duckwatch/duckwatch/pkg/duck"
)

func TestRunningController(t *testing.T) {
	metrics := freeAddress(t)
	configure(t, "config-observability", vars{"metrics-protocol": "prometheus", "metrics-endpoint": metrics, "runtime-profiling": "enabled"})
	controller := startAlone(t)

	runTogether(t, map[string]func(*testing.T, *shop){
		"FollowsAKindItHasNoTypeFor":                       followsAKindItHasNoTypeFor,
		"TouchesNothingButItsOwnEntry":                     touchesNothingButItsOwnEntry,
		"GivesScalarsAsTextAndTheRestAsJSON":               givesScalarsAsTextAndTheRestAsJSON,
		"SelectorBindsAndUnbindsAsLabelsChange":            selectorBindsAndUnbindsAsLabelsChange,
		"SubjectNoLongerNamedIsUnbound":                    subjectNoLongerNamedIsUnbound,
		"BindingsShareASubjectWithAnEditor":                bindingsShareASubjectWithAnEditor,
		"ReadyNamesEachFailure":                            readyNamesEachFailure,
		"LastGoodValuesOutliveTheSource":                   lastGoodValuesOutliveTheSource,
		"RejectedPatchIsRetried":                           rejectedPatchIsRetried,
		"ForeignConfigMapIsLeftAlone":                      foreignConfigMapIsLeftAlone,
		"SupersededConfigMapStaysForRetainFor":             supersededConfigMapStaysForRetainFor,
		"ConfigMapInUseSurvivesDeletion":                   configMapInUseSurvivesDeletion,
		"FinalizesWhateverWentFirst":                       finalizesWhateverWentFirst,
		"FinalizingWaitsForTheRightToUnbind":               finalizingWaitsForTheRightToUnbind,
		"FinalizesWhenTheRoleWentWithTheNamespace":         finalizesWhenTheRoleWentWithTheNamespace,
		"BindingThatFeedsItselfIsStopped":                  bindingThatFeedsItselfIsStopped,
		"UnbindsThroughAnotherVersion":                     unbindsThroughAnotherVersion,
		"AStalledRolloutKeepsItsConfigMap":                 aStalledRolloutKeepsItsConfigMap,
		"ConfigMapsThatLostTheirOwnerAreAdopted":           configMapsThatLostTheirOwnerAreAdopted,
		"DeletionWaitsWhileTheSubjectsKindIsNotServed":     deletionWaitsWhileTheSubjectsKindIsNotServed,
		"AppliesBehaveAsIfNothingWereBound":                appliesBehaveAsIfNothingWereBound,
		"AListThatWasTakenEarlierIsHandedBack":             aListThatWasTakenEarlierIsHandedBack,
		"InjectEnvSurvivesSyncsAndSparesTheUsersVariables": injectEnvSurvivesSyncsAndSparesTheUsersVariables,
		"AWriterThatRevertsIsNamedAndNotFought":            aWriterThatRevertsIsNamedAndNotFought,
		"DefaultsAndOptionalsStandInForWhatIsMissing":      defaultsAndOptionalsStandInForWhatIsMissing,
		"ACronJobsChosenContainersAreBound":                aCronJobsChosenContainersAreBound,
		"AServicesURLHasThePortThatIsAskedFor":             aServicesURLHasThePortThatIsAskedFor,
		"AnyNameThatTheServerAcceptsIsBound":               anyNameThatTheServerAcceptsIsBound,
		"SubjectsAreCounted":                               subjectsAreCounted,
		"TheUsersVariablesExpandOursAfterEveryKindOfWrite": theUsersVariablesExpandOursAfterEveryKindOfWrite,
		"AnOrderThatBreaksNothingWaitsForTheNextRoll":      anOrderThatBreaksNothingWaitsForTheNextRoll,
		"TheDefaultSurvivesAnApplyThatListsEnvFrom":        theDefaultSurvivesAnApplyThatListsEnvFrom,
		"TheDefaultLeavesEnvFromOnlyWithAHarmlessRoll":     theDefaultLeavesEnvFromOnlyWithAHarmlessRoll,
		"ARunningJobKeepsItsConfigMapAndNoOther":           aRunningJobKeepsItsConfigMapAndNoOther,
		"AJobThatStartsLateStopsTheClock":                  aJobThatStartsLateStopsTheClock,
		"ARevisionKeepsItsConfigMap":                       aRevisionKeepsItsConfigMap,
		"AKindThatCountsNoPodsKeepsWhatIsUsed":             aKindThatCountsNoPodsKeepsWhatIsUsed,
		"WhatMayBeInUseNeverHoldsUpNewValues":              whatMayBeInUseNeverHoldsUpNewValues,
		"DebugPageShowsTheMissingRightAndNoValue": func(t *testing.T, s *shop) {
			debugPageShowsTheMissingRightAndNoValue(t, s, controller)
		},
		"MetricsAreScraped": func(t *testing.T, s *shop) { metricsAreScraped(t, s, metrics) },
	})

	if code := controller.Stop(t); code != 0 {
		t.Errorf("SIGTERM ended the controller with %d", code)
	}
}

// runTogether gives each test a shop. They mostly wait, so all run at once, whatever -parallel says.
func runTogether(t *testing.T, tests map[string]func(*testing.T, *shop)) {
	t.Helper()
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, newShop(t)) }) })
	}
	running.Wait()
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func debugPageShowsTheMissingRightAndNoValue(t *testing.T, s *shop, controller replica) {
	const value = "a-value-of-the-tenant"
	queues := env.InstallCRD(t, testenv.CRD{Kind: "Queue"})
	s.deploy("web", "")
	s.setEndpoint(value)
	s.bind("web", named("web"), dbURL, field("QUEUE", queues, "jobs", ".status.url"))
	s.waitReady("web", "Forbidden")

	failing := controller.overview(t, queues.Group).Failing.Items
	if !slices.ContainsFunc(failing, func(w duck.WatchStatus) bool {
		return w.State == "Forbidden" && strings.Contains(w.LastError, installed.Identity.User)
	}) {
		t.Errorf("the failing watches are %+v, want one that says whom to grant Queues", failing)
	}
	for _, format := range []string{"", "json"} {
		page, err := fetch(t, controller.url(t, "debug")+"/?controller=envbinding&observer="+s.namespace+"/web&format="+format)
		check(t, err)
		if !strings.Contains(page, "orders") || !strings.Contains(page, "jobs") || strings.Contains(page, value) {
			t.Errorf("want both references and no value in:\n%s", page)
		}
	}
	_, err := fetch(t, controller.url(t, "health")+"/readiness")
	check(t, err)
	if profile, err := fetch(t, controller.url(t, "debug")+"/debug/pprof/goroutine?debug=1"); !strings.HasPrefix(profile, "goroutine profile") {
		t.Errorf("the profile is %.100q (%v)", profile, err)
	}
}

func metricsAreScraped(t *testing.T, s *shop, address string) {
	s.deploy("web", "")
	s.setEndpoint("one")
	s.bind("web", named("web"), dbURL)
	s.waitBound("web", "one")
	s.setEndpoint("two")
	s.waitBound("web", "two")
	s.merge(databases.GVR(), "orders", "spec: {unread: true}")

	const positive, present = `[1-9]`, `\d`
	var page string
	testenv.Eventually(t, func() (err error) {
		if page, err = fetch(t, "http://"+address+"/metrics"); err != nil {
			return err
		}
		for series, value := range map[string]string{
			`duckwatch_watches\{.*scope="name",state="Live"`: positive,
			`duckwatch_cached_objects\{`:                     positive,
			`duckwatch_references\{`:                         positive,
			`duckwatch_wakes_total\{`:                        positive,
			`duckwatch_wakes_suppressed_total\{`:             positive,
			`duckwatch_sync_duration_seconds_count\{`:        positive,
			`duckwatch_cleanups_pending\{`:                   positive,
			`duckwatch_watch_restarts_total\{`:               present,
			`duckwatch_watch_fallbacks_total\{`:              present,
			`duckwatch_staleness_oldest_seconds\{`:           present,
		} {
			if !regexp.MustCompile(`(?m)^` + series + `.*\} ` + value).MatchString(page) {
				return fmt.Errorf("no %s is %s among %q", series, value, ownSeries(page))
			}
		}
		return nil
	})
	for _, line := range ownSeries(page) {
		if strings.Contains(line, s.namespace) || strings.Contains(line, databases.Kind) {
			t.Errorf("a tenant's name is in a label: %s", line)
		}
	}
}

func ownSeries(page string) []string {
	return regexp.MustCompile(`(?m)^duckwatch_.*`).FindAllString(page, -1)
}
