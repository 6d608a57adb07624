"""stage 1: fit sources, pickle (source,target pieces) so later stages are cheap"""
import sys, os, pickle, time, warnings; sys.path[:0]=['.','experiments']; os.environ['VINESHIFT_DATA']='../shared/data'; warnings.simplefilter('ignore')
import numpy as np
from bench import shifts
from vineshift._data.domains import read_domains, Rows
from vineshift.shift.detect import shift_report
from vineshift._runtime.batching import systematic_sample
from vineshift.supervised import hypotheses as H, source as SS, evidence as EV
from vineshift.supervised.sample import Sample
from vineshift.supervised.preprocessing import Encoder
from vineshift.supervised.model import Stack
def getcase(i,cl):
    if i>=0: return shifts.simulate(i,cl)
    import dev, field_tasks
    names=[n for n in dev.DEV if (field_tasks.catalogue().loc[n,'kind']=='classification')==cl]
    nm=names[(-i-1)//3]; s=field_tasks.split(field_tasks.catalogue().loc[nm],(-i-1)%3)
    return shifts.Shift(nm,'field',cl,s.X_source,s.y_source,s.X_target,s.y_target,s.X_test,s.y_test)
def prep(i,cl):
    c=getcase(i,cl); D=read_domains(c.X_source,c.y_source,X_target=c.X_target,y_target=c.y_target,classes=cl)
    k=len(D.classes.levels) if cl else 0
    src=SS.fit_source(D.schema,Sample.of(D.source,k),None,cl,0)
    from dataclasses import replace
    rep=shift_report(replace(D,target=replace(D.target,y=D.target.y*np.nan)),.05)
    extra=Encoder.fit(D.schema,D.target.X,src.encoder); enc=Stack((src.encoder,extra))
    Yt=(c.y_test[:,None]==np.array(D.classes.levels))*1. if cl else c.y_test[:,None].astype(float)
    return dict(i=i,table=c.table,kind=c.kind,k=k,src=src,rep=rep,enc=enc,target=D.target,F=enc(D.target.X),E=enc(D.schema.encode(c.X_test)),Y=Yt)
if __name__=='__main__':
    cl=sys.argv[1]=='c'; os.makedirs('experiments/cases',exist_ok=True); T=time.time()
    for i in range(-15 if cl else -27,int(sys.argv[2])):
        f=f'experiments/cases/{sys.argv[1]}{i}.pkl'
        if not os.path.exists(f): pickle.dump(prep(i,cl),open(f,'wb'))
    print(time.time()-T)
