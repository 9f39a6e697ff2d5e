// Whether the job keeps up, and if not, where it is slowest.

import {buildRanking} from './charts.js';
import {h, buildNameElement} from './dom.js';
import {formatDuration, formatPercent, formatPlural, formatRate} from './format.js';
import {minBy, sumBy} from './model.js';
import {formatDetail, getStallTone, isWaiting} from './stalls.js';

const saturatedLoad = 0.7;

// findBottleneck returns the task to look at first, if any is behind. A task that only waits for a slower one has lag too, but is not busy.
export function findBottleneck(job) {
	const laggingTasks = job.tasks.filter(t => t.behind);
	const saturatedTasks = laggingTasks.filter(t => t.load >= saturatedLoad);
	const stalledTasks = laggingTasks.filter(t => t.stall);
	const groupsByPriority = [stalledTasks.filter(t => !isWaiting(t.stall)), saturatedTasks, stalledTasks, laggingTasks];
	return minBy(groupsByPriority.find(tasks => tasks.length) ?? [], t => -t.lag);
}

function formatLagTrend(task) {
	if (task.growth >= 1) return `, growing by ${formatRate(task.growth)} a second`;
	return task.growth <= -1 ? `, which should clear in ${formatDuration(1000 * task.lag / -task.growth)}` : '';
}

function formatAdvice(job, task) {
	const otherTaskCount = task.stage.tasks.length - 1;
	if (job.rebalancing) return 'Tasks are moving between instances.';
	if (task.id in job.restores) return `It is restoring its state, and is ${formatPercent(job.restores[task.id])} done.`;
	if (task.load < saturatedLoad) return 'So it mostly waits: for Kafka, for a remote call, or for a partition that is behind in event time.';
	if (otherTaskCount && task.stage.tasks.filter(t => t.behind).length === 1) return 'The rest of its stage keeps up, so look for a hot key or slow records.';
	if (new Set(task.stage.tasks.map(t => t.instance)).size <= otherTaskCount) return 'If their machines are full, more instances would share the stage’s tasks.';
	return 'Each of the stage’s tasks has an instance of its own, so it needs more tasks or faster code.';
}

function describeThroughput(job, task) {
	if (job.finished) return ['good', 'The job has finished', 'All its input has ended.'];
	if (task?.stall?.cause === 'blocked_output') return ['bad', 'An output is blocked', formatDetail(task.stall)];
	if (task?.stall) {
		return [getStallTone(task.stall), [buildNameElement('b', task.stage.name), task.stall.cause === 'no_owner' ? ' has a task with no live owner' : ' has stalled'],
			['Task ', buildNameElement('code', task.id), ` has made no progress for ${formatDuration(job.at - task.stall.since)}, and has a backlog of ${formatPlural(task.lag, 'record')}. `, formatDetail(task.stall)]];
	}
	if (!task && job.rebalancing) return ['warn', 'Tasks are moving', 'Until the rebalance ends, some tasks may have no owner.'];
	if (!job.measured) return ['quiet', 'Measuring…', 'Rates take a few seconds.'];
	if (task) {
		const name = buildNameElement('b', task.stage.name);
		return ['warn', task.load >= saturatedLoad ? [name, ' is the bottleneck'] : [name, ' is behind'],
			['Task ', buildNameElement('code', task.id), ` is busy ${formatPercent(task.load)} of the time and has a backlog of ${formatPlural(task.lag, 'record')}${formatLagTrend(task)}. `, formatAdvice(job, task)]];
	}
	if (!sumBy(job.stages, s => sumBy(s.operators, op => op.rate.value)) && !job.in) return ['good', 'The job keeps up', 'No task has a backlog, and no records are arriving.'];
	const busiest = minBy(job.tasks, t => -t.load);
	return ['good', 'The job keeps up', ['No task has a backlog. The busiest, ', buildNameElement('code', busiest.id), `, works ${formatPercent(busiest.load)} of the time`,
		busiest.load >= saturatedLoad ? ', so there is little room for more.' : '.']];
}

export function buildBottleneckPanel(job, task) {
	const [tone, headline, text] = describeThroughput(job, task);
	// Loads are sorted coarsely, so that rows do not swap at every poll.
	return h(`div.verdict.${tone}`,
		h('div.words', h('h2.eyebrow', 'Throughput'), h('p.headline', headline), h('p', text)),
		buildRanking('Busiest task of each stage', job.stages.toSorted((a, b) => Math.round(10 * b.load) - Math.round(10 * a.load)).map(s => (
			{label: s.name, share: s.load, value: formatPercent(s.load), marked: s === task?.stage}))));
}
