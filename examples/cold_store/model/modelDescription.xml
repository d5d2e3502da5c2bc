<?xml version="1.0" encoding="UTF-8"?>
<fmiModelDescription fmiVersion="2.0" modelName="cold_store" guid="cold-store-1">
  <CoSimulation modelIdentifier="cold_store" canHandleVariableCommunicationStepSize="true">
    <SourceFiles><File name="cold_store.c"/></SourceFiles>
  </CoSimulation>
  <UnitDefinitions>
    <Unit name="degC"/><Unit name="EUR"/><Unit name="EUR/kWh"/><Unit name="h"/><Unit name="t"/>
  </UnitDefinitions>
  <DefaultExperiment startTime="0" stopTime="86400" stepSize="900"/>
  <ModelVariables>
    <ScalarVariable name="chiller" valueReference="0" causality="input"><Real start="0" min="0" max="1"/></ScalarVariable>
    <ScalarVariable name="outside" valueReference="1" causality="input"><Real start="20" unit="degC"/></ScalarVariable>
    <ScalarVariable name="price" valueReference="2" causality="input"><Real start="0" unit="EUR/kWh"/></ScalarVariable>
    <ScalarVariable name="air" valueReference="3" causality="output" initial="exact"><Real start="3" unit="degC"/></ScalarVariable>
    <ScalarVariable name="goods" valueReference="4" causality="output" initial="exact"><Real start="3" unit="degC"/></ScalarVariable>
    <ScalarVariable name="cost" valueReference="5" causality="output" initial="exact"><Real start="0" unit="EUR"/></ScalarVariable>
    <ScalarVariable name="pi_chiller" valueReference="6" causality="local"><Real/></ScalarVariable>
    <ScalarVariable name="hour" valueReference="7" causality="local"><Real unit="h"/></ScalarVariable>
    <ScalarVariable name="tonnes" valueReference="8" causality="parameter" variability="fixed"><Real start="10" unit="t"/></ScalarVariable>
  </ModelVariables>
  <ModelStructure>
    <Outputs><Unknown index="4"/><Unknown index="5"/><Unknown index="6"/></Outputs>
  </ModelStructure>
</fmiModelDescription>
